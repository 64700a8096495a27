"""The console shows a delivery as one file."""

import pytest


@pytest.mark.parametrize("place", ["local"], indirect=True)
@pytest.mark.parametrize(("folder", "name"), [("a/", "a/"), ("", "./")])
def test_a_delivery_is_uploaded_shown_and_unloaded(bench, visit, folder, name):
    visitor = visit({"source.delivery": "folder", "source.recursive": True, "source.wait_for": "_SUCCESS"})
    for number in (1, 2):
        bench.put(f"{folder}{number}.csv", f"id\n{number}\n")
    assert visitor.states()[name] == "skipped"
    assert f"It waits for {folder}_SUCCESS." in visitor.page("file", name=name)
    assert f"replace={folder}2.csv" in visitor.page("file", name=name)
    assert visitor.put(f"{folder}_SUCCESS", b"ok").status_code < 300
    bench.run()
    assert f"{folder}2.csv" in visitor.page("file", name=name)
    assert all("badge loaded" in visitor.page(folder=shown) for shown in ("", folder))
    assert visitor.post("/preview", name=name).json["rows"] == [{"id": 1}]
    assert visitor.get("/file", name=f"../{name}").status_code == 400
    visitor.run("/unload", files=[name])
    assert bench.values() == []
