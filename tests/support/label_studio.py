"""A real Label Studio on loopback, and an annotator who uses its API as the page does."""

import os
import uuid
from xml.etree.ElementTree import fromstring

import httpx
import pytest

from tests.support.servers import ROOT, Server, wait_for

PROGRAM = ROOT / ".venv-label-studio/bin/label-studio"
QUIET = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}


class LabelStudio(Server):
    def start(self):
        listen = ["--internal-host", "127.0.0.1", "--port", str(self.port), "--no-browser"]
        self.launch(
            [PROGRAM, "start", "--data-dir", self.folder, *listen],
            env=os.environ | QUIET | {"HOME": str(self.folder)},
        )
        self.url = f"http://127.0.0.1:{self.port}"
        wait_for(lambda: httpx.get(f"{self.url}/health").is_success, 800, httpx.TransportError)


@pytest.fixture(scope="session")
def studio_url():
    """The first start is slow, so CEREALS_TEST_STUDIO may give a throwaway one's address."""
    if url := os.environ.get("CEREALS_TEST_STUDIO"):
        yield url
        return
    if not PROGRAM.exists():
        pytest.skip("Label Studio is not installed; `make test-label-studio` installs it")
    with LabelStudio() as server:
        yield server.url


class Person:
    """A new account, signed in with a cookie."""

    def __init__(self, url):
        self.url, self.http = url, httpx.Client(base_url=url, timeout=120)
        self.http.get("/user/signup/")
        account = {"email": f"{uuid.uuid4().hex}@example.com", "password": uuid.uuid4().hex}
        csrf = {"csrfmiddlewaretoken": self.http.cookies["csrftoken"]}
        assert self.http.post("/user/signup/", data=account | csrf).is_redirect
        self.id = self.call("GET", "current-user/whoami")["id"]

    def call(self, method, path, **options):
        reply = self.http.request(method, f"/api/{path}", **options)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def personal_token(self):
        return self.call("POST", "token/")["token"]

    def legacy_token(self, enabled):
        allowed = {"api_tokens_enabled": True, "legacy_api_tokens_enabled": enabled}
        self.call("POST", "jwt/settings", json=allowed)
        return self.call("GET", "current-user/token")["token"]

    def tasks(self, project_id):
        query = {"project": project_id, "fields": "all", "page_size": 1000}
        return self.call("GET", "tasks/", params=query)["tasks"]

    def labels(self, project_id):
        """What results hold for each class name that the page shows."""
        config = fromstring(self.call("GET", f"projects/{project_id}/")["label_config"])
        return {label.get("value"): label.get("alias") for label in config.iter("Label")}

    def annotate(self, task, results, **fields):
        body = {"result": results, "lead_time": 12.5} | fields
        return self.call("POST", f"tasks/{task['id']}/annotations/", json=body)


def rest(label):
    return {
        "from_name": "rest",
        "to_name": "image",
        "type": "choices",
        "value": {"choices": [label]},
    }


def outline(label, points_xy, size_hw):
    """A polygon in pixels of the picture that is shown, as the page saves it."""
    height, width = size_hw
    points = [[100 * x / width, 100 * y / height] for x, y in points_xy]
    return {
        "id": uuid.uuid4().hex,
        "from_name": "polygon",
        "to_name": "image",
        "type": "polygonlabels",
        "original_width": width,
        "original_height": height,
        "value": {"points": points, "closed": True, "polygonlabels": [label]},
    }
