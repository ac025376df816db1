//! Chromium's command line.

use std::ffi::OsString;

use super::{Character, Launch};

const AUTOMATION: &[&str] = &[
    "--remote-debugging-pipe",
    "--no-startup-window",
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-search-engine-choice-screen",
    "--disable-hang-monitor",
    "--disable-ipc-flooding-protection",
    "--disable-prompt-on-repost",
    "--disable-popup-blocking",
    "--deny-permission-prompts",
    "--allow-pre-commit-input",
    "--mute-audio",
    "--force-color-profile=srgb",
    // A headless browser has no pointer of its own, and would tell pages that nothing can hover.
    "--blink-settings=primaryHoverType=2,availableHoverTypes=2,primaryPointerType=4,availablePointerTypes=4",
    "--disable-smooth-scrolling",
    // No tab is ever in front of a person, yet each must keep running.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-back-forward-cache",
    // The desktop's keyring would ask for a password.
    "--password-store=basic",
    "--use-mock-keychain",
    // The headless shell would otherwise put every site in one process.
    "--site-per-process",
    // In Chromium 156 a minor collection that drops the wrappers of a page just left can crash the
    // renderer.
    "--js-flags=--no-reclaim-unmodified-wrappers",
];

/// Nothing is sent that no page asked for.
const QUIET: &[&str] = &[
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-domain-reliability",
    "--disable-client-side-phishing-detection",
    "--disable-field-trial-config",
    "--disable-breakpad",
    "--disable-crash-reporter",
    "--metrics-recording-only",
    "--no-pings",
    "--disable-quic",
    // The full browser asks these two services whatever else is off. It refuses port 1 before it
    // asks the proxy.
    "--component-updater=url-source=http://off.invalid:1",
    "--gaia-url=http://off.invalid:1",
];

const LEAN: &[&str] = &[
    "--disable-gpu",
    // Linux does not sandbox the network service, so a process of its own would only cost memory.
    "--enable-features=NetworkServiceInProcess2",
    "--disable-dev-shm-usage",
    // In the sandbox, the cache of an ephemeral profile is in memory.
    "--disk-cache-size=33554432",
    "--disable-extensions",
    "--disable-default-apps",
    "--disable-component-extensions-with-background-pages",
];

const DISABLED_FEATURES: &[&str] = &[
    // Each keeps a renderer that no page uses.
    "WebUIOmniboxPopup",
    "WebUIOmniboxAimPopup",
    "SpareRendererForSitePerProcess",
    // Each calls a service of the browser's maker.
    "AutofillServerCommunication",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "Translate",
    // Each sends multicast on the local network.
    "MediaRouter",
    "DialMediaRouteProvider",
    "WebRtcHideLocalIpsWithMdns",
    // Each loads something else than what was asked for, or loads it unseen.
    "HttpsUpgrades",
    "HttpsFirstBalancedModeAutoEnable",
    "Prerender2",
    // Each sends a POST from the network service, where the request gate cannot see it.
    "Reporting",
    "NetworkErrorLogging",
    // It outlasts its page, and is sent by the browser's download service.
    "BackgroundFetch",
    // Input that arrives while the last page is still on show would be dropped.
    "PaintHolding",
    // What a click has queued would wait for the next frame.
    "DeferRendererTasksAfterInput",
    // In Chromium 156 a tab with emulated focus can crash as its frame is swapped for the next
    // page's.
    "RenderDocument",
];

/// The browser has no way out but the proxy: no bypass for loopback, no DNS of its own, no UDP.
const FENCE: &[&str] = &[
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // The full browser reads the first, the headless shell the second.
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
];

pub(super) fn all(
    launch: &Launch,
    character: &Character,
    proxy_port: Option<u16>,
) -> Vec<OsString> {
    let mut flags: Vec<OsString> = [AUTOMATION, QUIET, LEAN]
        .concat()
        .into_iter()
        .map(Into::into)
        .collect();
    flags.extend(character.flags().into_iter().map(Into::into));
    flags.push(format!("--disable-features={}", DISABLED_FEATURES.join(",")).into());
    let mut profile = OsString::from("--user-data-dir=");
    profile.push(&launch.profile);
    flags.push(profile);
    if let Some(port) = proxy_port {
        flags.push(format!("--proxy-server=socks5://127.0.0.1:{port}").into());
        flags.extend(FENCE.iter().map(Into::into));
    }
    flags.push(
        if launch.webgl {
            "--enable-unsafe-swiftshader"
        } else {
            "--disable-software-rasterizer"
        }
        .into(),
    );
    if !launch.chromium_sandbox {
        flags.push("--no-sandbox".into());
        // Without that sandbox, a process of its own confines nothing that draws. Only WebGL is
        // likely to crash it.
        if !launch.webgl {
            flags.extend(["--in-process-gpu", "--no-unsandboxed-zygote"].map(Into::into));
        }
    }
    flags
}
