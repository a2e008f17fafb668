"""The API's guards, against a real server."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pyarrow.parquet as pq
from browsing import serving

from servers import ROOT


def test_other_sites_are_refused_and_many_clients_are_served(demo):
    saving = {"name": "x", "expression": "all"}
    with serving(demo.config) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        for headers in (
            {"Host": "evil.example"},
            {"Origin": "http://evil.example"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert client.get("/api/saved", headers=headers).status_code == 403
            assert client.post("/api/saved", json=saving, headers=headers).status_code == 403
        assert (
            client.post(
                "/api/saved", content='{"name": "x", "expression": "all"}', headers={"Content-Type": "text/plain"}
            ).status_code
            == 422
        )
        assert [row["name"] for row in client.get("/api/saved").json()] == ["listed", "s"]
        assert "expected a term" in client.get("/api/count", params={"expression": "AND"}).json()["error"]
        [merchant] = client.get("/api/merchants", params={"pattern": "北京品尚烤肉城"}).json()
        assert merchant["links"] == ["delivery:1", "guide:1"]
        article = pq.read_table(demo.folder / "articles.parquet").to_pylist()[0]
        texts = client.get("/api/article-texts", params={"id": [article["id"], "unknown"]}).json()
        assert texts == {article["id"]: [article["title"], article["body"][:600]]}
        page = (ROOT / "docs/reference/api.md").read_text()
        assert [path for path in client.get("/api/openapi.json").json()["paths"] if f" {path}`" not in page] == []
        paths = [
            "count?expression=cluster:1",
            "profile?expression=region:tokyo",
            "lookup?name=品尚烤肉&at=40.0531,116.3062",
            "nearby?stop=60,10&limit=3",
            "page/merchants?words=品尚",
        ]
        with ThreadPoolExecutor(20) as pool:
            answers = list(pool.map(lambda path: client.get(f"/api/{path}"), paths * 20))
        assert {answer.status_code for answer in answers} == {200}
        assert len({answer.text for answer in answers}) == len(paths)


def test_any_other_address_needs_a_token(project):
    assert "SKETCHLAKE_TOKEN" in project("serve", "--host", "0.0.0.0", status=2).err
    with (
        serving(project.config, SKETCHLAKE_TOKEN="t" * 16) as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        assert {client.get(path).status_code for path in ("/", "/api/tables", "/?token=wrong")} == {401}
        assert (
            client.get(
                "/api/tables", headers={"Authorization": f"Bearer {'t' * 16}", "Host": "lake.example"}
            ).status_code
            == 200
        )
        assert client.get(f"/?token={'t' * 16}").headers["location"] == "/"
        assert client.get("/api/tables").status_code == 200
