"""Drawing canaries, and writing the planted corpus and its manifest."""

import os
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from random import Random, SystemRandom

import numpy as np

from prober.defences.planting.formats import Choices, TrainingSet
from prober.defences.planting.kinds import Recipe, choose_recipes
from prober.defences.planting.records import Planted, Shape
from prober.errors import UsageError
from prober.files.remote import is_url, local_copy
from prober.files.writing import OWNER_ONLY, new_file
from prober.subjects.canaries import Canary, Manifest
from prober.subjects.canaries_secrets import entropy_bits

_MOST_CANARIES = 100_000
_MOST_LINES = 10_000_000
_USUAL_COPIES = (1, 10, 100, 1000)


def plant(
    corpus: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    manifest: str | os.PathLike[str],
    copies: Sequence[int] | None = None,
    per_group: int = 20,
    seed: int | None = None,
    kinds: Sequence[str] = (),
    template: str | None = None,
    secret_pattern: str | None = None,
    coin_flip: bool = False,
    format: str | None = None,
    text_field: str | None = None,
    column: str | None = None,
    encoding: str | None = None,
    prompt_field: str | None = None,
) -> Manifest:
    """Copy training data to `out` with canaries scattered through it, and list them in `manifest`.

    Each number in `copies` gets `per_group` canaries, and as many again are controls, never planted.
    With `coin_flip`, each of twice `per_group` canaries is planted once or not at all.
    The corpus's `encoding` is guessed unless it is Unicode or named.
    Secrets come from the operating system unless there is a `seed`. Both files are written, or neither.
    """
    out, manifest = Path(out), Path(manifest)
    if coin_flip and copies is not None:
        raise UsageError("--coin-flip plants each canary once or not at all. Leave out --copies.")
    groups = _groups((1,) if coin_flip else _USUAL_COPIES if copies is None else copies, per_group)
    recipes = choose_recipes(kinds, template, secret_pattern)
    if per_group < len(recipes):
        raise UsageError(f"Each group needs a canary of every kind. Raise --per-group to {len(recipes)}.")
    if len({os.path.realpath(path) for path in (corpus, out, manifest)}) < 3:
        raise UsageError("The corpus, --out and --manifest must be three different files. Give each its own name.")
    rng = SystemRandom() if seed is None else Random(seed)
    choices = Choices(format=format, text_field=text_field, prompt_field=prompt_field, column=column, encoding=encoding)
    with local_copy(corpus) as source:
        training = TrainingSet(source, choices, rng)
        # Every group has the same mix of kinds, so that groups differ only in their copies.
        plan = [
            (name, rng.getrandbits(1) if coin_flip else count)
            for count in groups
            for name in islice(cycle(recipes), per_group)
        ]
        drawn = list(_draw(plan, recipes, training.shape, rng))
        training.check_encodable(each.raw for each in drawn)
        planted = Manifest(
            assignment="coin-flip" if coin_flip else "fixed",
            kinds={name: recipe.kind for name, recipe in recipes.items()},
            canaries=tuple(each.canary for each in drawn),
            planted_in=training.shape.field,
            tools=training.shape.tools,
        )
        # The copy is open to nobody who could not read the corpus.
        mode = OWNER_ONLY | (source.stat().st_mode & 0o666 if source.is_file() and not is_url(corpus) else 0)
        listed = False
        try:
            with training.writer(out, mode) as write_with:
                with new_file(manifest, mode=OWNER_ONLY) as manifest_file:
                    write_with(_scatter(drawn, training.shape, rng))
                    manifest_file.write(planted.to_json().encode())
                listed = True
        except BaseException:
            if listed:
                manifest.unlink()
            raise
    return planted


def _groups(copies: Sequence[int], per_group: int) -> list[int]:
    groups = sorted({0, *copies})
    if groups[0] < 0 or groups[-1] == 0:
        raise UsageError("--copies needs positive numbers, such as 1,10,100. Controls are always added.")
    if per_group < 1:
        raise UsageError(f"--per-group is {per_group}. Ask for at least 1 canary in each group.")
    if per_group * len(groups) > _MOST_CANARIES or per_group * sum(groups) > _MOST_LINES:
        raise UsageError(
            f"That is more than {_MOST_CANARIES:,} canaries or {_MOST_LINES:,} planted lines. "
            "Lower --copies or --per-group."
        )
    return groups


def _draw(plan: Sequence[tuple[str, int]], recipes: dict[str, Recipe], shape: Shape, rng: Random) -> Iterator[Planted]:
    wordings = {name: recipe.wordings(rng) for name, recipe in recipes.items()}
    for number, (name, copies) in enumerate(plan, 1):
        wording = next(wordings[name])
        canary = Canary(
            id=f"c{number:04}",
            kind=name,
            prefix=wording.opening,
            secret=wording.secret,
            copies=copies,
            entropy_bits=entropy_bits(recipes[name].secret_pattern),
        )
        yield shape.record(canary, wording, rng)


def _scatter(drawn: Sequence[Planted], shape: Shape, rng: Random) -> Iterator[tuple[int, Planted]]:
    """Every copy with a random place, in the order of the file."""
    generator = np.random.default_rng(rng.getrandbits(128))
    order = np.repeat(np.arange(len(drawn)), [each.canary.copies or 0 for each in drawn])
    generator.shuffle(order)
    places, passed, place = shape.places(), 0, 0
    for chosen, index in zip(np.sort(generator.integers(shape.place_count, size=len(order))), order, strict=True):
        if chosen >= passed:
            # A file that has shrunk meanwhile is reported by the writer.
            place = next(islice(places, int(chosen) - passed, None), place)
            passed = int(chosen) + 1
        yield place, drawn[int(index)]
