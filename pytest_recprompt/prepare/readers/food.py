"""Food.com's recipes and reviews."""

from pytest_recprompt.prepare.cleaning import clean
from pytest_recprompt.prepare.columns import named
from pytest_recprompt.prepare.raw.downloads import Input
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.formats import open_table
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.source import Field, Source

INPUTS = (
    Input("RAW_interactions.csv", r"RAW_interactions\.csv"),
    Input("RAW_recipes.csv", r"RAW_recipes\.csv"),
)


def read(work: Workspace, reviews: RawFile, recipes: RawFile) -> Source:
    review = [*map(named, ["user_id", "recipe_id", "date", "rating", "review"])]
    log = open_table(work, reviews, review)
    user, item, time, stars, text = map(log.find, review)
    recipe = [*map(named, ["id", "name", "tags", "description", "ingredients"])]
    catalogue = open_table(work, recipes, recipe)
    number, name, tags, description, ingredients = map(catalogue.find, recipe)
    rating = f"if(regexp_full_match({stars}, '0([.,]0*)?'), NULL, {stars})"  # 0: no stars given
    return Source(
        log=log.select(user=user, item=item, time=time, rating=rating, review=text),
        catalogue=catalogue.select(id=number, title=name),
        fields={
            "tags": Field(tags),
            "description": Field(description, clean),
            "ingredients": Field(ingredients),
        },
        item="recipe",
        five_stars=True,
    )
