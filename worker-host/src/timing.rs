//! How long the host waits for a page, and why. A profile's own limits are not here, and
//! the waits of the script in the page are in `js/timing.js`.

use std::time::Duration;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

// Whose doing a request is.

/// How long after it has ended an action is still taken for the cause of a write: pages debounce,
/// animate and then send.
pub const ATTRIBUTION_WINDOW: Duration = seconds(5);
/// An action waits for no request that starts later than this after its input, its direct requests
/// or a load.
pub const FOLLOW_UP_WINDOW: Duration = seconds(2);
/// A write of the page's own that took this long, and is repeated within as long, is a long poll.
pub const LONG_POLL: Duration = seconds(1);
/// How long an action waits for the answer to a write. Payments are often slower than pages.
pub const WRITE_ANSWER_TIMEOUT: Duration = seconds(30);

// Gathering a write for its card.

/// Requests that no running action caused belong together if they follow each other this closely.
pub const BATCH_GAP: Duration = millis(100);
/// However busy the page or slow the action, a person is asked this soon after its first request.
pub const LONGEST_BATCH: Duration = millis(1500);
/// For a page to tell how it makes a request whose body is a file or a stream. Without that, it is
/// taken for a stream.
pub const REQUEST_KIND_TIMEOUT: Duration = seconds(5);
/// For a page to tell what it shows. A card does without that rather than wait longer.
pub const SCENE_TIMEOUT: Duration = seconds(2);
/// A decision that comes sooner is a rule's or a grant's, and is not made to wait for a picture.
pub const PICTURE_DELAY: Duration = millis(150);
/// For that picture to be taken and stored.
pub const PICTURE_TIMEOUT: Duration = seconds(10);
/// What a page sends as it is left may reach the gate this long after the next page has come.
pub const PARTING_WINDOW: Duration = seconds(1);

// A call into a page.

/// A page that leaves a call unanswered for this long is hung.
pub const HUNG_AFTER: Duration = seconds(15);
/// Shorter silence is put down to a slow machine, not to a hang or to a dialog in another tab.
pub const SLOW_AFTER: Duration = seconds(1);
/// Chromium holds back calls while a tab waits for its next page. They wait this long for it.
pub const HELD_CALL_TIMEOUT: Duration = seconds(3);
/// No event tells of a hang, so a waiting call looks at the clock this often.
pub const HANG_CHECK_INTERVAL: Duration = millis(250);
/// The most of a call's time that is kept back for saying how it ended.
pub const REPORT_RESERVE: Duration = seconds(1);
/// For an action whose profile sets no limit: room for a navigation and its load.
pub const DEFAULT_ACTION_TIMEOUT: Duration = seconds(60);

// Setting up and closing tabs.

/// How long a call waits for a running target to confirm the hook. A later call waits anew.
pub const SET_UP_TIMEOUT: Duration = seconds(10);
/// Lets the navigation pass that has cut off a set-up command.
pub const SET_UP_RETRY_INTERVAL: Duration = millis(100);
/// How long a page may take to let itself be closed, before it is closed unasked.
pub const CLOSE_TIMEOUT: Duration = seconds(3);
/// For a hung script to be ended, since the next page may need the same process.
pub const TERMINATE_TIMEOUT: Duration = seconds(1);

// Reading a page.

/// A frame that takes longer is left out of a snapshot or of evidence, and holds up neither.
pub const FRAME_TIMEOUT: Duration = seconds(4);
/// A frame that has failed to answer once does not cost each snapshot the whole wait.
pub const UNRESPONSIVE_FRAME_TIMEOUT: Duration = millis(250);
/// The other tabs' titles are not worth a longer wait.
pub const TITLES_TIMEOUT: Duration = seconds(1);
/// For a page that was replaced while it was read to arrive, before it is read again.
pub const REPLACED_PAGE_TIMEOUT: Duration = millis(500);
/// Past this, the difference of two snapshots is still right but may be longer than it need be.
pub const DIFF_TIMEOUT: Duration = millis(200);
/// The least pause between readings of a page, while an action waits for a text.
pub const TEXT_POLL_INTERVAL: Duration = millis(50);
/// For the text of a PDF. The pages that were read by then are given.
pub const PDF_TIMEOUT: Duration = seconds(8);

// Sending input.

/// For an element to become usable, where the profile sets no limit.
pub const DEFAULT_ELEMENT_TIMEOUT: Duration = seconds(5);
/// Between looks at an element that is not ready: about two frames.
pub const ELEMENT_RETRY_INTERVAL: Duration = millis(30);
/// A form that validates after a pause enables its button only then.
pub const VALIDATION_TIMEOUT: Duration = seconds(1);
/// For word from another process that the input went there.
pub const ASTRAY_TIMEOUT: Duration = millis(500);

/// For the agent's own script to return. It goes on afterwards, unless it keeps the page busy.
pub const SCRIPT_TIMEOUT: Duration = seconds(10);

// Settling: navigations.

/// A page may ask for a navigation that never starts, and Chromium does not say so.
pub const NAVIGATION_START_TIMEOUT: Duration = seconds(1);
/// One that the host has commanded does start, but on a busy machine not at once.
pub const COMMANDED_START_TIMEOUT: Duration = seconds(10);
/// For the next page to start arriving.
pub const NAVIGATION_TIMEOUT: Duration = seconds(30);
/// For a page that has started to arrive to be parsed.
pub const PARSE_TIMEOUT: Duration = seconds(15);
/// For a parsed page's images and frames, and for each request that it makes as it starts.
pub const LOAD_TIMEOUT: Duration = seconds(2);
/// For a window that the page has asked for to appear, which it may never do.
pub const POPUP_OPEN_TIMEOUT: Duration = seconds(3);
/// For a window that the action has opened to get its page.
pub const POPUP_LOAD_TIMEOUT: Duration = seconds(5);
/// For the announcement of a download that Chromium has said is coming.
pub const DOWNLOAD_START_TIMEOUT: Duration = seconds(5);
/// A navigation that turns into a download is canceled before the download is announced.
pub const POSSIBLE_DOWNLOAD_TIMEOUT: Duration = seconds(1);

// Settling: requests.

/// For a request made while the input was handled, which is surely its doing.
pub const DIRECT_REQUEST_TIMEOUT: Duration = seconds(10);
/// For a request made later, after a timer or another request.
pub const FOLLOW_UP_REQUEST_TIMEOUT: Duration = seconds(5);
/// Chromium never reports the end of a response that the page does not read, so silence must.
pub const BODY_SILENCE: Duration = millis(500);
/// For the end to be reported once all announced bytes have come.
pub const AFTER_LAST_BYTE: Duration = millis(15);
/// For a beacon to get from the page to the gate, which decides whether to wait for its answer.
pub const BEACON_DELAY: Duration = millis(50);
/// The longest that settling sleeps before it looks at the model again.
pub const SETTLE_RECHECK_INTERVAL: Duration = seconds(1);

// Settling: timers.

/// For a timer that the input set: longer than the usual debounce.
pub const TIMER_TIMEOUT: Duration = millis(650);
/// After a click that has already changed the page, its timer is more likely for an animation.
pub const ANIMATION_TIMER_TIMEOUT: Duration = millis(400);
/// For a timer that an answer to the action's request has set.
pub const ANSWER_TIMER_TIMEOUT: Duration = millis(250);
/// A change this soon after typing, such as a spinner, is not yet the debounced result.
pub const SHORTEST_DEBOUNCE: Duration = millis(60);

// A person who watches or drives.

/// Between pictures. A page that animates would have 60 a second encoded, at the agent's cost.
pub const LIVE_INTERVAL: Duration = millis(50);
/// How often a page that somebody watches is asked whether it is there.
pub const LIVE_PROBE_INTERVAL: Duration = seconds(1);
/// A person gives up on a page long before an action does, and the notice goes away by itself.
pub const LIVE_HUNG_AFTER: Duration = seconds(4);
/// Between the characters of a pasted code, for a page to move the focus to its next box.
pub const CODE_KEY_INTERVAL: Duration = millis(40);
/// Between pictures that have to be taken one by one, with secrets masked.
pub const MASKED_LIVE_INTERVAL: Duration = millis(250);
/// For one such picture, which has no caller to set a deadline.
pub const MASKED_PICTURE_TIMEOUT: Duration = seconds(30);
/// How long a batch waits for its last input, which keeps input from piling up.
pub const INPUT_BATCH_TIMEOUT: Duration = seconds(1);
/// For frames in other processes to hear that a person drives.
pub const YIELD_TIMEOUT: Duration = seconds(3);
/// For frames in other processes to hear of a new focus.
pub const FOCUS_TIMEOUT: Duration = millis(500);

// A session and its page.

/// The least pause between looks at a page on which an action waits for approval.
pub const WATCH_INTERVAL: Duration = millis(250);
/// However large that page is, an approver hears of a change about this soon.
pub const LONGEST_WATCH_INTERVAL: Duration = seconds(5);
/// For one such look. A page that takes longer is looked at again later.
pub const WATCH_TIMEOUT: Duration = seconds(5);
/// An action that used up its time still gets this long to show the page.
pub const LAST_LOOK: Duration = seconds(1);
/// For a persistent browser to give its cookies.
pub const COOKIE_SAVE_TIMEOUT: Duration = seconds(5);
/// Chromium writes a profile's site data as it exits.
pub const BROWSER_EXIT_TIMEOUT: Duration = seconds(20);
/// How long a session that is still saving and exiting may keep the next one waiting.
pub const PROFILE_HANDOVER_TIMEOUT: Duration = seconds(25);
/// Between tries at a profile's lock, whose release nothing announces.
pub const PROFILE_LOCK_INTERVAL: Duration = millis(20);
