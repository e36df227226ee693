"""What the paper's experiments share. docs/paper.md says how to run them."""

from pathlib import Path

from pytest_recprompt import models

NAMES = ["music", "movie", "groceries", "clothes", "book", "yelp", "news", "food"]
DATASETS = [Path(__file__).with_name("datasets") / f"{name}.jsonl" for name in NAMES]
USER_TYPES = {"light", "heavy"}

LOW_COST = [
    models.gpt_4_1_mini,
    models.llama3_3_70b,
    models.gpt_4o_mini,
    models.phi_4,
    models.amazon_nova_lite,
]

# Where section 5 calls two scores alike, it gives no margin. This is the smallest that equal
# prompts pass four times in five on 160 users, if users' differences have an SD of 0.3.
ALIKE = 0.06
