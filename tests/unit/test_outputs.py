from hypothesis import given
from hypothesis import strategies as st

from cereals_common.data.outputs import distinct_names, mask_paths


def test_colliding_masks_keep_their_extension_and_source():
    images = [("/p/one", "a.jpg"), ("/p/one", "a.png"), ("/p/one", "x/b.c.jpg")]
    images += [("/p/train/images", "c.jpg"), ("s3://val/images", "c.jpg"), ("s3://val", "../d.jpg")]
    assert mask_paths(images) == [
        "one/a.jpg.png",
        "one/a.png.png",
        "x/b.c.png",
        "train/images/c.jpg.png",
        "val/images/c.jpg.png",
        "d.png",
    ]


paths = st.builds(
    lambda folders, file: "/".join([*folders, file]),
    st.lists(st.sampled_from(["one", "two", "images", "rgb"]), max_size=2),
    st.sampled_from(["a.jpg", "a.png", "a_m.jpg", "b.jpg"]),
)


@given(st.lists(st.tuples(st.sampled_from(["/p/x", "/p/images", "/q/x"]), paths), unique=True))
def test_exported_names_are_distinct(images):
    assert len({*distinct_names(images)}) == len({*mask_paths(images)}) == len(images)
