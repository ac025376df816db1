"""The client, against a real broker and browser."""

import tempfile
import threading
import unittest
from pathlib import Path

from rig import Case, Site

import countersign


class Client(Case):
    def test_an_approved_write_is_sent_once_however_often_it_is_asked_for(self):
        self.answers = [True]
        self.page.fill("[name=note]", "tea")
        first, again = (self.page.click("#pay", request_id="order-1") for _ in range(2))

        self.assertEqual(Site.received, [b"note=tea&size=Small"])
        self.assertEqual([(it.replayed, it.writes[0].status) for it in (first, again)], [(False, 200), (True, 200)])
        self.assertEqual(len(self.cards), 1)

    def test_each_error_says_whether_the_action_ran(self):
        self.answers = [False, True]
        for target, error, reason in [
            ("#pay", countersign.NotRunError, "DENIED"),
            ("e999", countersign.NotRunError, "NOT_FOUND"),
        ]:
            with self.assertRaises(error) as raised:
                self.page.click(target)
            self.assertEqual(raised.exception.reason, reason)
        with self.assertRaises(countersign.OutcomeUnknownError) as raised:
            self.page.click("#lossy")
        self.assertRaises(countersign.OutcomeUnknownError, raised.exception.resume)
        self.assertEqual(Site.received, [b"lost"])

    def test_a_card_that_waits_can_be_resumed_and_decided_meanwhile(self):
        with self.assertRaises(countersign.ApprovalPendingError) as raised:
            self.page.click("#pay")
        self.assertRaises(countersign.ApprovalPendingError, raised.exception.resume, 0.1)
        self.assertEqual((Site.received, len(self.cards)), ([], 1))

        [card] = next(self.approver.watch())
        approving = threading.Thread(target=self.approver.approve, args=[card])
        approving.start()
        self.assertTrue(raised.exception.resume(30).ran)
        approving.join()
        self.assertEqual(len(Site.received), 1)

    def test_files_go_both_ways_and_overwrite_nothing(self):
        folder, content = Path(self.enterContext(tempfile.TemporaryDirectory())), bytes(range(256)) * 2000
        (folder / "invoice.txt").write_bytes(content)
        self.answers = [True]
        self.page.upload("[type=file]", [folder / "invoice.txt"])
        self.assertEqual(Site.received, [content])

        saved = self.agent.save(self.page.download("text=Invoice").downloads[0], folder)
        self.assertEqual((saved.name, saved.read_text()), ("invoice-2.txt", "4 euros"))

    def test_without_a_broker_an_action_is_in_doubt(self):
        with countersign.local_broker() as gone:
            agent = self.enterContext(countersign.Agent(gone.address, gone.home / "identities/agent", retry_for=0.3))
        with self.assertRaises(countersign.OutcomeUnknownError) as raised:
            agent.session(self.page.id).click("#pay")
        self.assertEqual(raised.exception.reason, "BROKER_UNAVAILABLE")

    def test_a_broker_that_cannot_start_says_why(self):
        with (
            self.assertRaisesRegex(countersign.CountersignError, "missing.toml"),
            countersign.local_broker(config="missing.toml"),
        ):
            pass


if __name__ == "__main__":
    unittest.main()
