"""What the tests of the editor do to a declaration's form."""

from playwright.sync_api import expect

from registry.kinds.drafts import draft_from
from registry.operations import versions
from tests.system.console.pages import press


def field(page, path):
    """The box of the field, list or item at a dotted path."""
    return page.locator(f'[data-at="{path}"]').last


def code(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def marked_lines(editor):
    return editor.locator(".cm-line:has(.cm-lintRange-error, .cm-lintPoint-error)")


def save(page, generation=2):
    press(page, "Save")
    expect(page.get_by_text(f"Saved as generation {generation}")).to_be_visible()


def saved(fleet, name):
    declaration = versions.show(fleet.db, name)
    del declaration["generation"]
    return declaration


def open_draft(fleet, sign_in, written):
    versions.create(fleet.db, "test", draft_from(written))
    sign_in(at=f"/pipelines/{written['name']}")
