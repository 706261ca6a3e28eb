"""Steering the next rounds, and the classes' examples."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from cereals.console.images import Coordinate
from cereals.console.visit import Number, Text, Visiting, redirect
from cereals_common.errors import UsageError
from cereals_common.ledger import class_examples, classes, models, outdated, pool, steering
from cereals_common.report.overlays import View, marked_jpeg
from cereals_common.steering import WishKind

router = APIRouter()
Typed = Annotated[Text, Form(max_length=4096)]


@router.get("/steering")
def show_steering(visit: Visiting) -> Response:
    with visit.project.ledger.read() as tx:
        model = models.current(tx)
        return visit.page(
            "steering.html",
            now=steering.summary(tx),
            classes=[each for each in classes.listing(tx) if each.merged_into is None],
            ious=dict(enumerate(model.iou or ())) if model else {},
            examples=class_examples.names(tx),
            notices=outdated.notices(tx),
        )


@router.post("/steering/priority")
def set_priority(visit: Visiting, name: Typed, priority: Annotated[float, Form()]) -> Response:
    with visit.project.ledger.begin() as tx:
        steering.set_priority(tx, name, priority)
    return redirect("/steering")


@router.post("/steering/folder")
def mark_folder(
    visit: Visiting,
    folder: Typed,
    choice: Annotated[Literal["prefer", "leave-out", "clear"], Form()],
) -> Response:
    with visit.project.ledger.begin() as tx:
        if choice == "clear":
            steering.unmark_folder(tx, folder)
        else:
            steering.mark_folder(tx, steering.find_folder(tx, folder), choice == "prefer")
    return redirect("/steering")


@router.post("/steering/cancel")
def cancel_wish(visit: Visiting, wish: Annotated[Number, Form()]) -> Response:
    with visit.project.ledger.begin() as tx:
        steering.cancel(tx, [wish])
    return redirect("/steering")


@router.post("/images/{image_id}/wish")
def add_wish(
    visit: Visiting,
    image_id: Number,
    kind: Annotated[WishKind, Form()],
    y: Annotated[Coordinate | None, Form()] = None,
    x: Annotated[Coordinate | None, Form()] = None,
) -> Response:
    point = None if kind == "label" or y is None or x is None else (y, x)
    with visit.project.ledger.begin() as tx:
        steering.wish(tx, kind, image_id, point)
    return redirect(f"/images/{image_id}")


@router.post("/images/{image_id}/example")
def add_example(
    visit: Visiting,
    image_id: Number,
    name: Typed,
    y: Annotated[Coordinate, Form()],
    x: Annotated[Coordinate, Form()],
) -> Response:
    """Make the surroundings of a pixel an example of a class."""
    with visit.project.ledger.read() as tx:
        image = pool.get(tx, image_id)
    if y >= image.height or x >= image.width:
        raise UsageError(f"{x},{y} is outside the image, which is {image.width}×{image.height}")
    view = View.close_up(y, x, image.size_hw)
    with visit.site.decoding:
        jpeg = marked_jpeg(visit.project.pictures.crop(image, view.box), view, y, x)
    with visit.project.ledger.begin() as tx:
        class_examples.add(tx, name, jpeg, image_id)
    return redirect("/steering")


@router.post("/steering/examples")
def clear_examples(visit: Visiting, name: Typed) -> Response:
    with visit.project.ledger.begin() as tx:
        class_examples.clear(tx, name)
    return redirect("/steering")


@router.get("/examples/{name}.jpg")
def example(visit: Visiting, name: Text) -> Response:
    with visit.project.ledger.read() as tx:
        return Response(class_examples.picture(tx, name), media_type="image/jpeg")
