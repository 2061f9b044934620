// An unsaved edit is kept for as long as the browser's tab is, or until signing out. So it outlasts a reload, a new
// sign-in and a look at another page.

export class UnsavedEdit {
  #key;
  #isKept = true;

  // `subject` tells this pipeline from others, including a deleted one of the same name.
  constructor(subject) {
    this.#key = `unsaved edit of ${subject}`;
  }

  read() {
    return JSON.parse(sessionStorage.getItem(this.#key));
  }

  keep(edit) {
    document.body.toggleAttribute("data-unsaved", true);
    try {
      sessionStorage.setItem(this.#key, JSON.stringify(edit));
      this.#isKept = true;
    } catch {
      sessionStorage.removeItem(this.#key);
      this.#isKept = false;
    }
  }

  forget() {
    document.body.toggleAttribute("data-unsaved", false);
    sessionStorage.removeItem(this.#key);
  }

  // Has the browser ask before the tab is closed, but not before a link within the console is followed.
  warnBeforeLosing() {
    let isStayingInTab = false;
    window.navigation?.addEventListener("navigate", (event) => {
      isStayingInTab = !event.destination.sameDocument;
    });
    addEventListener("beforeunload", (event) => {
      const isSafe = isStayingInTab && this.#isKept;
      isStayingInTab = false;
      if ("unsaved" in document.body.dataset && !isSafe) event.preventDefault();
    });
  }
}
