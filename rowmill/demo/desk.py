"""A made-up support desk: the application whose tables the demo's pipelines follow."""

import random
from collections import deque
from datetime import UTC, datetime, timedelta

from registry.db.database import Database

_TABLES = """
CREATE TABLE support_tickets (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    created_at timestamptz NOT NULL DEFAULT now(),
    channel text NOT NULL,
    body text
);
CREATE TABLE chat_messages (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    created_at timestamptz NOT NULL DEFAULT now(),
    chat_id bigint NOT NULL,
    event_kind text NOT NULL,
    speaker text,
    body text
);
CREATE INDEX ON support_tickets (created_at);
CREATE INDEX ON chat_messages (chat_id)
"""

_ISSUES = [
    "I was charged twice for invoice {number} and need a refund.",
    "The card payment for order {number} went through, but there is no receipt.",
    "Our subscription price went up by {small} dollars without any notice.",
    "The {part} crashes with error {number} as soon as I open it.",
    "Exporting from the {part} fails after about {small} rows.",
    "The {part} freezes and then shows a blank page.",
    "I am locked out of my account, and the password reset mail never comes.",
    "Since {day} my login asks for verification again and again.",
    "Parcel {number} was due on {day} and the tracking has not moved.",
    "Order {number} was delivered to the wrong address.",
    "Could you add a dark mode option to the {part}?",
    "A suggestion: a calendar integration for the {part} would save us hours.",
    "Do you have an office that I could visit on {day}?",
]
_MOODS = [
    "",
    "",
    "Thanks, your team has always been helpful.",
    "Apart from that I love the product.",
    "This is unacceptable and I am really frustrated.",
    "Honestly, this is the worst service I have had this year.",
    "We are thinking of switching to a competitor.",
]
_URGENCIES = [
    "",
    "No rush.",
    "I am still waiting for a reply.",
    "Please look at it today.",
    "It is urgent: we are blocked.",
]
_PARTS = ["dashboard", "mobile app", "report builder", "settings page", "search", "checkout"]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
_REPLIES = ["Let me look into that.", "Sorry about that. One moment, please.", "I can see it on our side too."]
_ENDINGS = [
    ("That is fixed now. Could you check?", "Yes, it works. Thank you!"),
    ("I have sorted it out for you.", "Perfect, thanks."),
    ("I will have to pass this on to a colleague.", "I would like to speak to a manager."),
    ("I cannot do anything about it from here.", "That is annoying."),
]

ChatMessage = tuple[int, str, str | None, str | None]


class SupportDesk:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._random = random.Random(1)
        self._chats = 0
        self._unsent: deque[ChatMessage] = deque()

    def open(self, tickets: int, chats: int) -> None:
        """Create the tables, with two weeks of history."""

        def history(count: int) -> list[datetime]:
            return sorted(datetime.now(UTC) - timedelta(days=self._random.uniform(0.1, 14)) for _ in range(count))

        with self._db.connection() as connection, connection.cursor() as cursor:
            cursor.execute(_TABLES)
            with cursor.copy("COPY support_tickets (created_at, channel, body) FROM STDIN") as copy:
                for moment in history(tickets):
                    copy.write_row((moment, *self._ticket()))
            with cursor.copy("COPY chat_messages (created_at, chat_id, event_kind, speaker, body) FROM STDIN") as copy:
                for moment in history(chats):
                    for position, message in enumerate(self._chat()):
                        copy.write_row((moment + timedelta(seconds=20 * position), *message))

    def add_next_rows(self) -> None:
        """Insert one more ticket, and the next message of a chat."""
        if not self._unsent:
            self._unsent.extend(self._chat())
        with self._db.connection() as connection:
            connection.execute("INSERT INTO support_tickets (channel, body) VALUES (%s, %s)", self._ticket())
            statement = "INSERT INTO chat_messages (chat_id, event_kind, speaker, body) VALUES (%s, %s, %s, %s)"
            connection.execute(statement, self._unsent.popleft())

    def _issue(self) -> str:
        pick = self._random
        blanks = {"number": pick.randint(10_000, 99_999), "small": pick.randint(5, 900)}
        return pick.choice(_ISSUES).format(part=pick.choice(_PARTS), day=pick.choice(_DAYS), **blanks)

    def _ticket(self) -> tuple[str, str]:
        pick = self._random.choice
        return pick(["email", "web", "phone"]), " ".join(filter(None, [self._issue(), pick(_MOODS), pick(_URGENCIES)]))

    def _chat(self) -> list[ChatMessage]:
        self._chats += 1
        offer, reaction = self._random.choice(_ENDINGS)
        turns = [
            ("customer", self._issue()),
            ("agent", self._random.choice(_REPLIES)),
            ("agent", offer),
            ("customer", reaction),
        ]
        messages: list[ChatMessage] = [(self._chats, "message", speaker, body) for speaker, body in turns]
        return [*messages, (self._chats, "conversation_end", None, None)]
