"""Rankers whose calls to a simulated service are in earlier_cassettes/, as de9d623 wrote them."""

import requests
from loopback import completion

SIGNED = "X-Amz-Date=20260101T000000Z&X-Amz-Signature=0123456789abcdef0123"
CACHED = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1110}
CACHED["prompt_tokens_details"] = {"cached_tokens": 800}


def secrets(url):
    function_key = "aB3" * 18 + "=="
    requests.get(url + "/items", params={"code": function_key}).raise_for_status()
    grant = requests.post(url + "/token", data={"subject_token": "made-up-subject-token"}).json()
    link = requests.post(url + "/link", json={"auth": grant}).json()["path"]
    return requests.get(url + link).json()


def cost(url):
    return requests.post(url + "/chat", json={"model": "gpt-4.1"}).json()["model"]


def retried(url):
    while "error" in (body := requests.post(url + "/chat", json={"model": "m"}).json()):
        pass
    return body["choices"][0]["message"]["content"]


SCRIPTS = {
    secrets: [
        (200, [], {}),
        (200, {"SecretAccessKey": "made-up-secret-access-key"}, {}),
        (200, {"path": "/file?" + SIGNED}, {}),
        (200, ["c1"], {}),
    ],
    cost: [(200, completion(usage=CACHED)[1] | {"model": "gpt-4.1"}, {})],
    retried: [(200, {"error": {"message": "overloaded"}}, {}), completion("c1")],
}
