"""RecBole's atomic files. Their columns vary by dataset, so the `table` reader finds them."""

from pytest_recprompt.prepare.raw.downloads import Input

INPUTS = (Input("name.inter", r".+\.inter"), Input("name.item", r".+\.item"))
