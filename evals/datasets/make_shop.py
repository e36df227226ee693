"""Writes shop.jsonl. The shop, its products and its customers are all made up.

Each customer has one hobby. They bought five things for it and one for something else, and the
positive is their next purchase for it. The nine negatives are drawn from all that they have not
bought, so some share the hobby.
"""

import json
import random
from pathlib import Path

CATALOGUE = {
    "camping": "Two-Person Tent, Down Sleeping Bag, Camping Stove, Hiking Backpack, Camp Lantern, "
    "Trekking Poles, Folding Camp Chair, Trail Compass, Tent Pegs, Hiking Boots",
    "baking": "Cake Tin, Rolling Pin, Bread Flour, Muffin Tray, Cookie Cutters, Piping Bags, "
    "Baking Paper, Dough Scraper, Dried Yeast, Pastry Brush",
    "dogs": "Dog Leash, Dog Collar, Puppy Food, Chew Bone, Dog Bed, Dog Shampoo, Squeaky Dog Toy, "
    "Dog Bowl, Puppy Crate, Dog Biscuits",
    "gardening": "Garden Trowel, Watering Can, Tomato Seeds, Potting Soil, Pruning Shears, "
    "Garden Hose, Tulip Bulbs, Plant Fertiliser, Wheelbarrow, Flower Pots",
    "guitar": "Acoustic Guitar, Guitar Strings, Guitar Picks, Guitar Amplifier, Capo, "
    "Guitar Strap, Clip-On Tuner, Chord Songbook, Distortion Pedal, Guitar Case",
    "babies": "Newborn Diapers, Baby Bottle, Baby Wipes, Crib Mattress, Pacifier, Stroller, "
    "Baby Monitor, Teething Ring, Infant Formula, Baby Bibs",
    "cycling": "Bike Helmet, Bicycle Pump, Bike Lock, Cycling Shorts, Inner Tube, Bike Lights, "
    "Bike Chain Oil, Bicycle Saddle, Cycling Gloves, Bicycle Bell",
    "painting": "Oil Paints, Artist's Easel, Stretched Canvas, Paint Brushes, Watercolour Set, "
    "Palette Knife, Sketchbook, Acrylic Paints, Charcoal Pencils, Mixing Palette",
    "coffee": "Espresso Machine, Coffee Grinder, Coffee Beans, French Press, Milk Frother, "
    "Coffee Filters, Espresso Cups, Moka Pot, Coffee Tamper, Cold Brew Jug",
    "gaming": "Gaming Mouse, Mechanical Keyboard, Gaming Headset, Game Controller, Graphics Card, "
    "Gaming Monitor, Games Console, Racing Video Game, VR Headset, Gaming Chair",
}


def main() -> None:
    draw = random.Random(0)
    hobbies = [titles.split(", ") for titles in CATALOGUE.values()]
    everything = [title for titles in hobbies for title in titles]
    items = {title: {"id": f"p{n:03}", "title": title} for n, title in enumerate(everything, 1)}
    lines: list[object] = [{"format": 1, "item": "product", "domain": "shop", "source": "made up"}]
    for user in range(100):
        hobby = hobbies[user % len(hobbies)]
        positive, *history = draw.sample(hobby, 6)
        history.append(draw.choice([title for title in everything if title not in hobby]))
        draw.shuffle(history)
        unseen = [title for title in everything if title not in (positive, *history)]
        candidates = [positive, *draw.sample(unseen, 9)]
        draw.shuffle(candidates)
        lines.append(
            {
                "user": f"c{user + 1:03}",
                "history": [items[title] for title in history],
                "candidates": [items[title] for title in candidates],
                "positive": items[positive]["id"],
            }
        )
    text = "".join(json.dumps(line) + "\n" for line in lines)
    Path(__file__).with_name("shop.jsonl").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
