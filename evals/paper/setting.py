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

# Where the paper calls two scores alike, it gives no test and no margin. These are the smallest
# margins that equal prompts pass four times in five, if users' differences have an SD of 0.3.
ALIKE = 0.07  # on 160 users
ALIKE_ON_200 = 0.06
ALIKE_ON_1600 = 0.02
