"""The pages of models and of datasets."""

from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from registry.operations import kept_datasets, models
from tests.harness.training import CUSTOMERS, READ, SCORE, SPLIT, TRAIN
from tests.system.console.pages import check_screen, press

pytestmark = pytest.mark.system


def test_a_model_shows_its_metrics_and_is_approved_exported_and_deleted(fleet, page, sign_in):
    job = fleet.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN, SCORE]).apply()
    job.run()
    reference, dialog = job.fill("@churn") + "@1", page.locator("dialog[open]")
    stored = models.show(fleet.db, reference)

    sign_in("operator", at="/models")
    expect(page.get_by_role("row", name=reference)).to_contain_text("accuracy")
    check_screen(page, "models")
    page.get_by_role("link", name=reference).click()
    expect(page.locator(".metrics dt")).to_have_count(len(stored.metrics))
    expect(page.locator(".matrix tbody th")).to_have_text(["false", "true"])
    expect(page.locator("#model button")).to_have_count(0)
    assert page.request.get(f"{page.url}/export").status == 403

    sign_in(at=f"/models/{reference}")
    with page.expect_download() as download:
        press(page, "Export")
    with ZipFile(download.value.path()) as archive:
        sizes = {each.filename.partition("/")[2]: each.file_size for each in archive.infolist()}
    assert sizes == {file.path: file.size for file in stored.files}

    press(page, "Approve")
    press(dialog, "Approve")
    expect(page.get_by_role("button", name="Delete", exact=True)).to_be_disabled()
    assert models.show(fleet.db, reference).approved_at
    check_screen(page, "model")
    press(page, "Revoke approval")
    press(dialog, "Revoke")
    press(page, "Delete")
    press(dialog, "Delete version")
    page.wait_for_url("**/models")
    expect(page.get_by_role("link", name=reference)).to_have_count(0)


def test_a_dataset_s_version_is_pinned_and_deleted(fleet, page, sign_in):
    keep = {"name": "kept", "type": "keep", "input": "rows", "dataset": "@people"}
    job = fleet.flow(CUSTOMERS, steps=[READ, keep]).apply()
    job.run()
    name = job.fill("@people")
    sign_in(at="/datasets")
    row = page.get_by_role("row", name=f"{name}@1")
    expect(row).to_contain_text("200")
    check_screen(page, "datasets")

    press(row, "Pin")
    expect(row.get_by_role("button")).to_have_text(["Unpin"])
    assert kept_datasets.every(fleet.db, dataset=name)[0].is_pinned
    press(row, "Unpin")
    page.once("dialog", lambda question: question.accept())
    press(row, "Delete")
    expect(row).to_have_count(0)
