"""The synthetic rows of icl_demo: requests to a home assistant, and commands whose names cannot be guessed."""

import random
from typing import Any

import datasets

ROOMS = ["kitchen", "bedroom", "garage", "office", "hall", "attic", "bathroom", "basement"]
FOODS = ["milk", "bread", "rice", "apples", "coffee", "eggs", "cheese", "butter"]
DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
MUSIC = ["jazz", "rock", "blues", "opera", "reggae", "folk", "techno", "disco"]
RELATIVES = ["mother", "brother", "sister", "uncle", "aunt", "father", "cousin", "grandma"]

COMMANDS = [
    ("lamp.raise", ROOMS, ["turn on the lights in the {}", "lights on in the {}", "switch on the {} lights"]),
    ("heat.boost", ROOMS, ["make the {} warmer", "heat up the {}", "the {} needs to be warmer"]),
    ("robot.sweep", ROOMS, ["vacuum the {}", "clean the {} floor", "please vacuum the {} floor"]),
    ("bolt.shut", ROOMS, ["lock the {} door", "please lock the {}", "keep the {} door locked"]),
    ("cart.push", FOODS, ["add {} to the shopping list", "put {} on the shopping list", "we need to buy {}"]),
    ("pantry.count", FOODS, ["how much {} is left", "do we have any {} left", "is there {} left"]),
    ("sky.lookup", DAYS, ["what is the weather on {}", "weather forecast for {}", "will it rain on {}"]),
    ("bell.arm", DAYS, ["set an alarm for {}", "wake me up on {}", "i need an alarm on {}"]),
    ("diary.read", DAYS, ["what meetings do i have on {}", "show my meetings for {}", "list my {} meetings"]),
    ("audio.queue", MUSIC, ["play some {}", "play {} music", "put on some {} music"]),
    ("line.dial", RELATIVES, ["call my {}", "phone my {}", "give my {} a call"]),
    ("post.draft", RELATIVES, ["text my {}", "send a message to my {}", "write a message to my {}"]),
]
EVALUATED = 60


def load(**_metadata: Any) -> Any:
    rows = [
        {"request": wording.format(value), "command": f"{command}({value})"}
        for command, values, wordings in COMMANDS
        for value in values
        for wording in wordings
    ]
    random.Random(0).shuffle(rows)
    splits = {"train": rows[EVALUATED:], "validation": rows[:EVALUATED]}
    return datasets.DatasetDict({name: datasets.Dataset.from_list(part) for name, part in splits.items()})
