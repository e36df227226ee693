"""Every built-in conversation, byte for byte. A change here throws away users' recordings.

The expected text is typed from the paper's tables (arXiv:2507.13525), not built from the package.
"""

import pytest
from scripted import requests_of

from pytest_recprompt import prompts
from pytest_recprompt.prompts.phrases import print_item

SYSTEM = "You are an AI assistant that helps people find information"
DUNE = """{'title': 'Dune', 'rating': 5.0, 'review': "it's {great}"}"""
HISTORY = "{1: " + DUNE + ", 2: {'title': 'Amélie', 'rating': 2.5}}"
CANDIDATES = "{1: {'title': 'Emma'}, 2: {'title': 'Alien'}}"
EXAMPLE = (
    "IDs [101, 102, 103] are sorted as first 102, second 103, third 101 in order, present your "
    "response in the format below: [3,1,2]."
)
REQUIREMENTS = (
    "# Requirements:\nyou must rank candidate products that will be provided below to the target "
    "user for recommendation.\n# Observation:\n"
)
SORT = (
    f"If item {EXAMPLE} In this example, the number of candidate products was 3, but next, 2 "
    "products will be provided, so you SHOULD sort 2 products.\n# Candidates products:\n"
)
RANK = (
    "Based on the above user information, please rank the candidate products that align closely "
    f"with the user's preferences. {SORT}"
)
USER_INFO, CANDIDATES_INFO = REQUIREMENTS + HISTORY, RANK + CANDIDATES
OPENING = f"{USER_INFO}\n\n{CANDIDATES_INFO}"
TASK = (
    "I here repeat candidate instruction. Please rank 2 candidate product IDs as follows: If "
    f"product {EXAMPLE}\n# Additional constraints:\n- You ONLY rank the given Candidate product "
    "IDs.\n- Do not explain the reason and include any other words."
)
BASELINE = f"{OPENING}\n\n{TASK}"
FINAL = f"Thank you! Based on the above conversation, please provide the final answer. {TASK}"
PREAMBLE = (
    "Our final goal is to provide an answer to the following problem. Before tackling this issue,"
)
POST = {
    "step_back": f"{PREAMBLE} please consider the principles and theories behind this question.",
    "rephrase": f"{PREAMBLE} rephrase and expand it to help you do better answering. Maintain all "
    "information in the original question.",
    "react": f"""{PREAMBLE} please follow this format to proceed step by step with \
*Observation*, *Thought*, and *Action*:
- Observation: Observe the user's history and preferences.
- Thought: Infer the user's tastes or tendencies from the observation.
- Action: Choose one candidate item and examine its characteristics.
- Observation: Observe the characteristics of that item.
- Thought: Consider whether the item matches the user's preferences.
(Repeat for multiple items if necessary)
Finally, provide your *Answer*.""",
    "summarize_user": f"{PREAMBLE} it is important to express who the target user is. Please "
    "describe the user in 100\u2013500 words in a way that contributes to the final objective.",
    "generate_item": f"{PREAMBLE} please describe the product features that the user might like.",
    "explain": "Please also include the reason for arranging them in that order.",
}
FIRST_REPLY = {
    "step_by_step": "Let's think step by step.",
    "deep_breath": "take a deep breath and work on this problem step by step.",
    "plan_solve": "Let's first understand the problem and devise a plan to solve the problem. "
    "Then, let's carry out the plan and solve the problem step by step.",
}
FEEDBACK = (
    "Thank you! As an expert, what do you think about the above answer? Please provide feedback "
    "so that more accurate predictions can be made in the future."
)
MONITORS = (
    "We asked the monitors and got the following answers:\n# Collected answers:\n"
    "{1: 'reply 1', 2: 'reply 2'}"
)


def summary_request(title):
    return [
        SYSTEM,
        "We have the following item details in the movie domain:\n# Item Information:\n"
        f"{{'title': '{title}'}}\nPlease summarize this item information, ensuring to include key "
        "features and attributes to enhance clarity and understanding within 10\u2013200 words.",
    ]


def growing(*turns):
    """The requests of a conversation whose user turns are these, each answered by the model."""
    requests, so_far = [], [SYSTEM]
    for number, turn in enumerate((f"{OPENING}\n\n{turns[0]}", *turns[1:], FINAL), 1):
        requests.append([*so_far, turn])
        so_far += [turn, f"reply {number}"]
    return requests


# A request is [system, user, assistant, user, ...].
EXPECTED = {
    "baseline": [[SYSTEM, BASELINE]],
    "emotion": [
        [
            SYSTEM,
            f"{BASELINE}\n\nI want to say this before anything else. These results will have a "
            "significant impact on my career. Therefore, please think this seriously.",
        ]
    ],
    "re_reading": [[SYSTEM, f"{BASELINE}\n\nRead the question again:\n\n{BASELINE}"]],
    "both_inst": [[f"{SYSTEM}\n\n{USER_INFO}", f"{CANDIDATES_INFO}\n\n{TASK}"]],
    "recency_focused": [
        [
            SYSTEM,
            f"{USER_INFO}\n\nNote that my most recently product is {{'title': 'Amélie'}}.\n\n"
            f"{CANDIDATES_INFO}\n\n{TASK}",
        ]
    ],
    "roleplay_user": [
        [
            "You are an AI assistant that pretends to be a person who has interacted with the "
            f"following items.\n# Logs: {HISTORY}",
            "Please rank the candidate products that align closely with your preferences. "
            f"{SORT}{CANDIDATES}\n\n{TASK}",
        ]
    ],
    "roleplay_expert": [["You are an AI expert in movie recommendation.", BASELINE]],
    "roleplay_frederick": [[f"You are Frederick. {SYSTEM}", BASELINE]],
    "summarize_item": [
        *map(summary_request, ["Dune", "Amélie", "Emma", "Alien"]),
        [
            SYSTEM,
            REQUIREMENTS + """{1: {'summary': 'reply 1', 'rating': 5.0, 'review': "it's {great}"}"""
            ", 2: {'summary': 'reply 2', 'rating': 2.5}}\n\n"
            + RANK
            + "{1: {'summary': 'reply 3'}, 2: {'summary': 'reply 4'}}\n\n"
            + TASK,
        ],
    ],
    **{name: growing(turn) for name, turn in POST.items()},
    "echo": [[SYSTEM, f"{OPENING}\n\n{PREAMBLE} let's repeat the question", OPENING, FINAL]],
    "reuse_item": [
        [
            SYSTEM,
            f"{REQUIREMENTS}{{1: {DUNE}}}\n\n{CANDIDATES_INFO}\n\n{POST['generate_item']}",
            "{'title': 'Amélie'}",
            FINAL,
        ]
    ],
    "mock": [
        [
            SYSTEM,
            f"{OPENING}\n\nDo you understand?",
            "Yes! I understand. I am ready to answer your question.",
            FINAL,
        ]
    ],
    **{
        name: [
            [SYSTEM, OPENING, reply, "OK! Go ahead!"],
            [SYSTEM, OPENING, reply, "OK! Go ahead!", "reply 1", FINAL],
        ]
        for name, reply in FIRST_REPLY.items()
    },
    "rephrase_then_react": growing(POST["rephrase"], POST["react"]),
    "rephrase_then_step_back": growing(POST["rephrase"], POST["step_back"]),
}
for base in ("rephrase", "react", "step_back"):
    EXPECTED[f"self_refine_{base}"] = growing(POST[base], FEEDBACK)
    sample = [SYSTEM, f"{OPENING}\n\n{POST[base]}"]
    EXPECTED[f"self_consistency_{base}"] = [sample, sample, [SYSTEM, OPENING, MONITORS, FINAL]]


def test_there_are_the_papers_21_prompts_and_its_8_combinations():
    assert (len(prompts.PAPER), len(prompts.COMBINED)) == (21, 8)
    assert {prompt.name for prompt in prompts.PAPER + prompts.COMBINED} == set(EXPECTED)
    assert all(getattr(prompts, prompt.name) is prompt for prompt in prompts.PAPER)


@pytest.mark.parametrize("prompt", prompts.PAPER + prompts.COMBINED, ids=lambda prompt: prompt.name)
def test_whole_conversation(prompt):
    roles = ["system", *["user", "assistant"] * 3]
    assert requests_of(prompt) == [
        [{"role": role, "content": text} for role, text in zip(roles, request, strict=False)]
        for request in EXPECTED[prompt.name]
    ]


def test_a_character_prints_the_same_beside_one_that_needs_an_escape():
    # The escape sends the text down the path that does not rely on this Python's repr().
    for start in range(0, 0x10000, 0x40):
        signs = map(chr, range(start, start + 0x40))
        text = "".join(sign for sign in signs if "\\u" not in repr(sign))
        alone, beside = (print_item({"t": text + more}) for more in ("", "\u2028"))
        assert beside.replace("\\u2028", "") == alone
