"""The two tiny models behind the shipped recordings, as llama.cpp's llama-server served them."""

from pytest_recprompt import Model


def served_locally(name: str, id: str, port: int) -> Model:
    return Model(
        name,
        id=f"openai/{id}",
        api_base=f"http://127.0.0.1:{port}/v1",
        api_key="unused",
        max_tokens=48,
        concurrency=1,
        price=(0.07, 0.14),  # a stand-in: what the paper charges its own local model, phi-4
    )


small = served_locally("smollm2-360m", "SmolLM2-360M-Instruct-Q8_0", 8081)
large = served_locally("smollm2-1.7b", "SmolLM2-1.7B-Instruct-Q4_0", 8082)
