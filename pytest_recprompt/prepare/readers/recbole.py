"""RecBole's atomic files. Their columns vary by dataset, so the `table` reader finds them."""

from pytest_recprompt.prepare.raw.downloads import Part

PARTS = (Part("name.inter", r".+\.inter"), Part("name.item", r".+\.item"))
