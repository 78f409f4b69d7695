"""`milbench heatmap`: the attention of `predict`'s forward pass, as pictures, tables and GeoJSON."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from milbench.datasets.errors import DataError
from milbench.datasets.features.geometry import PIXELS, Tiles
from milbench.datasets.slides.finding import IMAGE_SUFFIXES, SLIDE_SUFFIXES, SlideFiles
from milbench.errors import InputError, as_input_error
from milbench.inference.bags import SlideBag
from milbench.inference.ensemble import Answer, Ensemble, attention_for
from milbench.inference.models import Choice
from milbench.inference.prediction import Inference, Location, Predictions, refuse_existing, writing_to
from milbench.inference.scenes import stored_scene
from milbench.reports.maps import Scene, ScoreMap, percentiles
from milbench.reports.render import canvas, heatmaps
from milbench.reports.render.spreadsheet import write_csv
from milbench.results.folder import atomic_file

if TYPE_CHECKING:
    from milbench.datasets.slides.slide import Slide

MAX_TOP_TILES = 64
_PREDICTIONS = "predictions.csv"
_SHARED = "all labels"
_TILE_PIXELS = 224


def heatmap(
    model: Location,
    features: Location | Sequence[Location],
    out: Location = "heatmaps",
    *,
    slides: Location | None = None,
    annotations: Location | None = None,
    top_tiles: int = 8,
    only: Sequence[str] = (),
    new_cohort: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    **choice: Unpack[Choice],
) -> Predictions:
    """Write a folder per slide into `out`, and return the predictions that the maps belong to."""
    if not 0 <= top_tiles <= MAX_TOP_TILES:
        raise InputError(f"--top-tiles must be from 0 to {MAX_TOP_TILES}, not {top_tiles}.")
    with as_input_error(DataError), writing_to(out):
        inference = Inference(model, features, only, choice, device)
        names = inference.cohort.slides
        folders = dict(zip(names, _file_names(names, [_PREDICTIONS]), strict=True))
        refuse_existing([Path(out, name) for name in (_PREDICTIONS, *folders.values())], overwrite=overwrite)
        images = SlideFiles([Path(slides)], [*SLIDE_SUFFIXES, *IMAGE_SUFFIXES], [Path(out)]) if slides else None
        if images is not None:
            from milbench.datasets.slides.slide import Slide  # It needs the extra.
        outlines = _outlines(Path(annotations), names) if annotations else {}

        def draw(name: str, bag: SlideBag, answers: Sequence[Answer]) -> None:
            with ExitStack() as stack:
                path = None if images is None else images.of(name)
                if images is not None and path is None:
                    raise DataError(f"{slides} has no slide {name!r}. Add it, or leave out --slides.")
                slide = stack.enter_context(closing(Slide(path))) if path else None
                tiles = _tiles_on(slide, bag) if slide else bag.tiles
                scene = stored_scene(name, tiles, bag.refs[0])
                if slide:
                    scene = replace(scene, backdrop=np.asarray(slide.thumbnail()))
                if name in outlines and tiles.unit != PIXELS:
                    raise DataError(f"{bag.refs[0].name} has coordinates in {tiles.unit}. Annotations need --slides.")
                scene = replace(scene, outlines=outlines.get(name, ()))
                files = dict(_files(scene, tiles, _maps(inference.models, answers), slide, top_tiles))
            for file_name, content in files.items():
                with atomic_file(Path(out, folders[name], file_name)) as file:
                    file.write(content) if isinstance(content, bytes) else write_csv(content, file)

        done = inference.run(draw, new_cohort=new_cohort)
        with atomic_file(Path(out, _PREDICTIONS)) as file:
            write_csv(done.table, file)
    return done


def _outlines(source: Path, slides: Sequence[str]) -> dict[str, list[NDArray[np.float64]]]:
    from milbench.datasets.slides.annotations import outlines, read_collection  # It needs the extra.

    if not (found := read_collection(source, slides)):
        raise DataError(f"{source} has annotations for none of the slides, such as {slides[0]!r}. Check the names.")
    return {slide: [line for each in own.values() for line in outlines(each)] for slide, own in found.items()}


def _tiles_on(slide: "Slide", bag: SlideBag) -> Tiles:
    tiles, name = bag.tiles.in_pixels(slide.microns_per_pixel), bag.refs[0].name
    if tiles.unit != PIXELS:
        raise DataError(
            f"{name} has coordinates in {tiles.unit}, which cannot be placed on {slide.path}. Leave out --slides."
        )
    if tiles.slide_size not in (None, slide.size) or (tiles.corners >= slide.size).any():
        raise DataError(f"{name} has tiles of a slide of another size than {slide.path}. Name the original slide.")
    return replace(tiles, slide_size=slide.size)


def _maps(models: Sequence[Ensemble], answers: Sequence[Answer]) -> dict[str, list[ScoreMap]]:
    """By label. If no aggregator tells the labels apart, one set of maps stands for them all."""
    labels, binary = models[0].labels, models[0].blueprint.task == "binary"
    per_label = any(len(answer.attention) > 1 for answer in answers)
    outputs: Mapping[str, int | None] = {label: output for output, label in enumerate(labels)}
    if not per_label and len(labels) > 1:
        outputs = {labels[1]: 1} if binary else {_SHARED: None}
    return {
        label: [
            ScoreMap(
                model.name + {"test": "", "val": " (validation slide)", "train": " (training slide)"}[answer.part],
                attention_for(answer.attention, output or 0),
                None if output is None else float(answer.probabilities[output]),
                model.name,
            )
            for model, answer in zip(models, answers, strict=True)
        ]
        for label, output in outputs.items()
    }


def _files(
    scene: Scene, tiles: Tiles, maps: Mapping[str, list[ScoreMap]], slide: "Slide | None", top_tiles: int
) -> Iterator[tuple[str, bytes | pd.DataFrame]]:
    with canvas.style():
        for (label, own), stem in zip(maps.items(), _file_names(list(maps)), strict=True):
            yield f"{stem}.png", canvas.export(heatmaps.side_by_side(scene, label, own), "png")
            if slide and top_tiles:
                best = [np.argsort(-each.scores, kind="stable")[:top_tiles] for each in own]
                crops = [[_crop(slide, tiles, row) for row in rows] for rows in best]
                yield f"{stem}.top-tiles.png", canvas.export(heatmaps.top_tiles(scene, label, own, crops), "png")
    place = {"tile": np.arange(len(tiles.corners)), "x": tiles.corners[:, 0], "y": tiles.corners[:, 1]}
    tables = [
        pd.DataFrame(
            {"aggregator": each.aggregator, "label": label, **place, "size": tiles.size, "unit": tiles.unit}
        ).assign(attention=each.scores, percentile=percentiles(each.scores))
        for label, own in maps.items()
        for each in own
    ]
    yield "scores.csv", pd.concat(tables, ignore_index=True)
    if tiles.unit == PIXELS:
        yield "attention.geojson", _geojson(tiles, maps)


def _crop(slide: "Slide", tiles: Tiles, row: int) -> NDArray[np.uint8]:
    """All that the encoder saw."""
    (x, y), side = tiles.corners[row] - tiles.margin, tiles.size + 2 * tiles.margin
    return np.asarray(slide.read(x, y, side, side, (_TILE_PIXELS, _TILE_PIXELS)))


def _geojson(tiles: Tiles, maps: Mapping[str, list[ScoreMap]]) -> bytes:
    """QuPath's tile objects, whose measurements its measurement maps can colour."""
    columns = {
        f"{each.aggregator}: {label}: {kind}": values.tolist()
        for label, own in maps.items()
        for each in own
        for kind, values in (("attention", each.scores), ("percentile", percentiles(each.scores)))
    }
    square = tiles.size * np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    features = (
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [(corner + square).tolist()]},
            "properties": {"objectType": "tile", "measurements": dict(zip(columns, values, strict=True))},
        }
        for corner, *values in zip(tiles.corners, *columns.values(), strict=True)
    )
    lines = ",\n".join(map(json.dumps, features))
    return f'{{"type": "FeatureCollection", "features": [\n{lines}\n]}}\n'.encode()


def _file_names(names: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
    """As like the names as is safe, and different from each other on any file system."""
    safe, taken = [], set(reserved)
    for name in names:
        stem = re.sub(r"[^\w.+ -]", "_", name).strip(". ").encode()[:200].decode(errors="ignore") or "_"
        while stem.casefold() in taken:
            stem += "_"
        safe.append(stem)
        taken.add(stem.casefold())
    return safe
