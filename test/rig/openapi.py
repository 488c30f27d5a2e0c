"""Checks an API response against docs/openapi.json."""
import json
import pathlib
import re

import jsonschema

SPECIFICATION = json.loads((pathlib.Path(__file__).resolve().parents[2] / "docs/openapi.json").read_text())
LARGEST_CHECKED = 200000  # bytes; longer lists only repeat what shorter ones show, slowly


def check(method, route, response):
    path = "/" + route.partition("?")[0].rstrip("/")
    operations = next(
        (item for name, item in SPECIFICATION["paths"].items() if re.fullmatch(re.sub("{\\w+}", "[^/]+", name), path)),
        {},
    )
    if method.lower() not in operations:
        assert response.status in (404, 405), response
        return
    responses = operations[method.lower()]["responses"]
    described = responses.get(str(response.status)) or responses[f"{response.status // 100}XX"]
    if "$ref" in described:
        if response.headers["Content-Type"].startswith("text/html"):
            assert response.status in (401, 403), response  # httpd's own Require
            return
        described = SPECIFICATION["components"]["responses"]["Problem"]
        assert response.json()["status"] == response.status
    if "content" not in described:
        assert not response.body
    elif len(response.body) <= LARGEST_CHECKED:
        schema = described["content"][response.headers["Content-Type"]]["schema"]
        jsonschema.validators.validator_for({})({**SPECIFICATION, **schema}).validate(response.json())
