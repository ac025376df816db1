//! Every option of Playwright MCP 0.0.86, and what becomes of it here.
//!
//! One that narrows what a browser may do, or changes what a site sees, either works or is refused.
//! It is never passed over.

use Form::{List, Switch, Value};
use Treatment::{Ignored, Refused, Works};

pub struct Row {
    /// Without its dashes. One with a dot exists only in the file.
    pub name: &'static str,
    pub form: Form,
    /// Its places in the configuration file, separated by spaces.
    pub keys: &'static str,
    pub treatment: Treatment,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Switch,
    Value,
    /// Its items are separated by this.
    List(char),
}

#[derive(Clone, Copy)]
pub enum Treatment {
    Works,
    /// With why it makes no difference.
    Ignored(&'static str),
    /// With what to do instead.
    Refused(&'static str),
}

const OWN_BROWSER: Treatment = Refused(
    "To use tabs of your own browser, run `countersign extension`, and name a profile that has \
     `storage = \"attached\"` with --profile.",
);
const NO_ENDPOINT: Treatment = Refused(
    "A browser that another program started is outside the network policy. For one on another \
     machine, run `countersign host` there; for your own, `countersign extension`.",
);
const NO_DEVICE: Treatment =
    Refused("Give --viewport-size and --user-agent. Touch is not emulated.");
const NO_SCRIPT: Treatment =
    Refused("No script of yours runs as a page loads. To start signed in, give --storage-state.");
const EXTENSION_ONLY: Treatment = Ignored("it is for Playwright's own extension");

macro_rules! table {
    ($($name:literal $form:expr, $keys:literal $treatment:expr;)*) => {
        pub const TABLE: &[Row] = &[$(Row { name: $name, form: $form, keys: $keys, treatment: $treatment }),*];
    };
}

table! {
    "allowed-hosts" List(','), "server.allowedHosts" Works;
    "allowed-origins" List(';'), "network.allowedOrigins" Works;
    "blocked-origins" List(';'), "network.blockedOrigins" Works;
    "browser" Value, "browser.browserName browser.launchOptions.channel" Works;
    "caps" List(','), "capabilities" Works;
    "config" Value, "" Works;
    "executable-path" Value, "browser.launchOptions.executablePath" Works;
    "grant-permissions" List(','), "browser.contextOptions.permissions" Works;
    "headless" Switch, "browser.launchOptions.headless" Works;
    "host" Value, "server.host" Works;
    "idle-timeout" Value, "timeouts.idle" Works;
    "ignore-roots" Switch, "ignoreRoots" Works;
    "image-responses" Value, "imageResponses" Works;
    "isolated" Switch, "browser.isolated" Works;
    "no-sandbox" Switch, "" Works;
    "output-dir" Value, "outputDir" Works;
    "port" Value, "server.port" Works;
    "proxy-bypass" List(','), "browser.launchOptions.proxy.bypass browser.contextOptions.proxy.bypass" Works;
    "proxy-server" Value, "browser.launchOptions.proxy.server browser.contextOptions.proxy.server" Works;
    "sandbox" Switch, "browser.launchOptions.chromiumSandbox" Works;
    "storage-state" Value, "browser.contextOptions.storageState" Works;
    "timeout-action" Value, "timeouts.action" Works;
    "timeout-navigation" Value, "timeouts.navigation" Works;
    "user-agent" Value, "browser.contextOptions.userAgent" Works;
    "viewport-size" Value, "browser.contextOptions.viewport" Works;
    ".locale" Value, "browser.contextOptions.locale" Works;
    ".time-zone" Value, "browser.contextOptions.timezoneId" Works;
    ".geolocation" Value, "browser.contextOptions.geolocation" Works;

    "background" Switch, "background" EXTENSION_ONLY;
    "no-tab-group" Switch, "tabGroup" EXTENSION_ONLY;
    "profile-dir-name" Value, "" EXTENSION_ONLY;
    "session-color" Value, "sessionColor" EXTENSION_ONLY;
    "session-name" Value, "sessionName" EXTENSION_ONLY;
    "codegen" Value, "codegen" Ignored("results hold no code");
    "console-level" Value, "console.level" Ignored("browser_console_messages takes a `level`");
    "file-paths" Value, "filePaths" Ignored("results give absolute paths");
    "no-webmcp" Switch, "webmcp" Ignored("a page's own tools are never offered");
    "output-max-size" Value, "outputMaxSize" Ignored("no saved file is ever deleted");
    "save-session" Switch, "saveSession" Ignored("`countersign audit` has every session");
    "snapshot-boxes" Switch, "snapshot.boxes" Ignored("browser_take_screenshot with `refs` shows where elements are");
    "snapshot-mode" Value, "snapshot.mode" Ignored("a result shows only what has changed");
    "test-id-attribute" Value, "testIdAttribute" Ignored("getByTestId reads data-testid, and CSS any other test id");
    "timeout-settle" Value, "timeouts.settle timeouts.expect" Ignored("an action waits for just the work that it set off");

    "allow-unrestricted-file-access" Switch, "allowUnrestrictedFileAccess"
        Refused("Name each folder with --root. No file: URL is ever opened.");
    "shared-browser-context" Switch, "sharedBrowserContext"
        Refused("Clients with one token share a browser if their URLs end in the same ?browser=NAME.");
    "block-service-workers" Switch, "browser.contextOptions.serviceWorkers"
        Refused("Leave it out: a service worker's requests pass the same network policy and approvals as a page's.");
    "cdp-endpoint" Value, "browser.cdpEndpoint" NO_ENDPOINT;
    "cdp-header" List(','), "browser.cdpHeaders" NO_ENDPOINT;
    "cdp-timeout" Value, "browser.cdpTimeout" NO_ENDPOINT;
    "endpoint" Value, "browser.remoteEndpoint" NO_ENDPOINT;
    "device" Value, "" NO_DEVICE;
    "mobile" Switch, "browser.contextOptions.isMobile" NO_DEVICE;
    "extension" Switch, "extension" OWN_BROWSER;
    "ignore-https-errors" Switch, "browser.contextOptions.ignoreHTTPSErrors"
        Refused("List the site's CA, or its self-signed certificate, in the profile's `ca_certificates`.");
    "init-page" List(','), "browser.initPage" NO_SCRIPT;
    "init-script" List(','), "browser.initScript" NO_SCRIPT;
    "redact-url-params" List(','), "redactUrlParams"
        Refused("Logs and cards keep no query, but a result shows the page's whole URL, with only secrets masked.");
    "secrets" Value, "secrets"
        Refused("Store each with `countersign secret set NAME --origin ORIGIN`. The model fills it in with browser_type_secret.");
    "user-data-dir" Value, "browser.userDataDir"
        Refused("Give a profile `storage = \"persistent\"`, and sign it in with `countersign login`.");
    ".proxy-login" Value, "browser.launchOptions.proxy.username browser.contextOptions.proxy.username"
        Refused("Write the login into the proxy's URL, or name a `secret` under [host.proxy].");
}

impl Row {
    pub fn is_flag(&self) -> bool {
        !self.name.starts_with('.')
    }

    pub fn variable(&self) -> String {
        let name = match self.name {
            "secrets" => "secrets-file",
            "cdp-header" => "cdp-headers",
            name => name,
        };
        format!("PLAYWRIGHT_MCP_{}", name.replace('-', "_").to_uppercase())
    }
}
