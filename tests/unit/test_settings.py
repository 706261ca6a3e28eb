import pytest

from cereals_common.errors import UsageError
from cereals_common.settings import load_settings

CLEAN = "seed: 3\ntasks:\n  instructions: Étiquetez tout\nround:\n  approval: true\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "cereals.yaml").write_bytes(data)
        return load_settings(tmp_path)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN + "budget:\n#  total: 5 clicks\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved) == load(CLEAN)
    assert load(saved).tasks.instructions == "Étiquetez tout"


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("selction: {}", "unknown setting 'selction'; the nearest valid name is 'selection'"),
        ("round: {aproval: true}", "round: unknown setting 'aproval'.*'approval'"),
        ("round: {returned_share: 80}", r"round\.returned_share: .* 1 \(found 80\)"),
        ("round: {}\nseed: 1\nround: {}", "'round' appears twice"),
        ("round:\n\tapproval: true", "(?s)not valid YAML.*line 2"),
        ("seed:1", "a space after the colon"),
        ("budget: {total: 5000}", "'5000 clicks'"),
        ("tasks: {prelabels: true}", "needs price.fee"),
        ("validation: {group: '('}", "not a regular expression"),
    ],
)
def test_a_mistake_is_named(load, typed, message):
    with pytest.raises(UsageError, match=message):
        load(typed)


def test_variables_override_the_file(load, monkeypatch):
    monkeypatch.setenv("CEREALS_ROUND__APPROVAL", "false")
    monkeypatch.setenv("CEREALS_CLASSES", "[road, sky]")
    monkeypatch.setenv("CEREALS_LEDGER__PASSWORD", "{not: yaml")
    monkeypatch.setenv("CEREALS_GATEWAY_PORT", "tcp://set-by-kubernetes")
    settings = load(CLEAN)

    assert (settings.seed, settings.round.approval, settings.classes) == (3, False, ("road", "sky"))
    assert settings.ledger.password.get_secret_value() == "{not: yaml"


def test_a_misspelt_variable_is_refused(load, monkeypatch):
    monkeypatch.setenv("CEREALS_STORE__ULR", "s3://bucket")
    with pytest.raises(UsageError, match="nearest valid name is 'url'"):
        load("")


def test_a_wrong_secret_is_not_shown(load):
    with pytest.raises(UsageError, match="internal_token") as caught:
        load("internal_token: hunter2")
    assert "hunter2" not in str(caught.value)


def test_a_relative_path_starts_at_the_project(load, tmp_path):
    assert load("model: {weights: weights}").model.weights == tmp_path / "weights"


def test_variables_reach_into_mappings_and_take_yaml(load, monkeypatch):
    monkeypatch.setenv("CEREALS_SOURCES__PARTNER__SECRET_KEY", "[not, a list")
    monkeypatch.setenv("CEREALS_SELECTION__GRID", "[3, 4]")
    monkeypatch.setenv("CEREALS_MODEL", "{scale: 2, dropout: 0.3}")
    monkeypatch.setenv("CEREALS_MODEL__DROPOUT", "0.4")
    monkeypatch.setenv("CEREALS_MODEL__DETAIL_ENCODER", "null")
    monkeypatch.setenv("CEREALS_BUDGET__TOTAL", "70 clicks")
    monkeypatch.setenv("CEREALS_SEED", "")
    settings = load("seed: 2\nsources: {partner: {url: 's3://b'}}\nmodel: {head_width: 16}")

    assert settings.sources["partner"].secret_key.get_secret_value() == "[not, a list"
    assert (settings.seed, settings.selection.grid) == (2, (3, 4))
    changed = {"scale": 2, "dropout": 0.4, "detail_encoder": None, "head_width": 16}
    assert settings.model.model_dump(exclude_defaults=True) == changed


@pytest.mark.parametrize(
    ("variable", "text", "message"),
    [
        ("CEREALS_STOR__URL", "s3://bucket", "nearest valid name is 'store'"),
        ("CEREALS_CLASSES", "[road", "CEREALS_CLASSES is not valid YAML"),
    ],
)
def test_a_wrong_variable_is_named(load, monkeypatch, variable, text, message):
    monkeypatch.setenv(variable, text)
    with pytest.raises(UsageError, match=message):
        load("")


def test_a_setting_that_the_model_does_not_read_is_kept_and_warned_of(load, caplog):
    load("model: {architecture: fine-tuned, tile_size: 99}\ntraining: {flip: false}")
    assert not caplog.messages
    assert load("model: {architecture: mobilenetv2, tile_size: 99}").model.tile_size == 99
    assert caplog.messages == [
        "model.tile_size does nothing for model.architecture mobilenetv2; "
        "it is for frozen, fine-tuned"
    ]
