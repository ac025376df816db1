//! Roles and names agree with Chromium's own accessibility tree.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::process::Command;

use countersign_proto::v1::View;
use serde_json::{Value, json};

use super::rig::*;

const INTERACTIVE: &str = "button link checkbox radio switch menuitem menuitemcheckbox menuitemradio option tab treeitem \
                           textbox searchbox spinbutton combobox listbox slider";
/// Snapshots cut names that are longer.
const NAME_LIMIT: usize = 300;
const DOCUMENTATION: [&str; 8] = [
    "index.html",
    "std/index.html",
    "std/vec/struct.Vec.html",
    "std/keyword.match.html",
    "book/ch03-02-data-types.html",
    "reference/items/traits.html",
    "cargo/reference/manifest.html",
    "rust-by-example/hello.html",
];

/// The role and name of each interactive element, by node.
type Elements = HashMap<i64, (String, String)>;

/// The number of elements that either side takes for interactive, and those on which they differ.
async fn compare(rig: &Rig) -> (usize, Vec<String>) {
    let (ours, theirs) = (in_snapshot(rig).await, in_chromium(rig).await);
    let nodes: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let differs = |node: &&i64| {
        let (ours, theirs) = (ours.get(node), theirs.get(node));
        let same = ours.zip(theirs).is_some_and(|(ours, theirs)| {
            let cut = ours
                .1
                .strip_suffix('…')
                .filter(|_| theirs.1.len() > NAME_LIMIT);
            ours.0 == theirs.0
                && cut.map_or(ours.1 == theirs.1, |start| theirs.1.starts_with(start))
        });
        (!same).then(|| format!("snapshot {ours:?}, Chromium {theirs:?}"))
    };
    (nodes.len(), nodes.iter().filter_map(differs).collect())
}

fn is_interactive(role: &str) -> bool {
    INTERACTIVE.split_whitespace().any(|known| known == role)
}

async fn in_snapshot(rig: &Rig) -> Elements {
    let snapshot = rig.read_all(View::Interactive).await;
    let parse = |line: &str| {
        let (head, rest) = line.strip_prefix("- ")?.split_once(" [ref=")?;
        let (role, name) = head.split_once(' ').unwrap_or((head, ""));
        let name = serde_json::Deserializer::from_str(name)
            .into_iter::<String>()
            .next()
            .and_then(Result::ok)
            .filter(|_| !head.contains("[guessed]"));
        let reference = rest
            .split_once(']')
            .map(|(reference, _)| reference)
            .filter(|it| it.starts_with('e'))?;
        is_interactive(role).then(|| {
            (
                reference.to_owned(),
                (role.to_owned(), name.unwrap_or_default()),
            )
        })
    };
    let (references, elements): (Vec<_>, Vec<_>) = snapshot.lines().filter_map(parse).unzip();
    let (session, context) = rig.world(&rig.origin);
    let call = json!({
        "expression": format!("{}.map(countersign.element)", json!(references)),
        "contextId": context,
        "serializationOptions": {"serialization": "deep", "maxDepth": 2},
    });
    let reply: Value = session.call_raw("Runtime.evaluate", call).await.unwrap();
    let nodes = reply["result"]["deepSerializedValue"]["value"]
        .as_array()
        .unwrap();
    nodes
        .iter()
        .map(|node| node["value"]["backendNodeId"].as_i64().unwrap())
        .zip(elements)
        .collect()
}

async fn in_chromium(rig: &Rig) -> Elements {
    let tree: Value = rig
        .world(&rig.origin)
        .0
        .call_raw("Accessibility.getFullAXTree", json!({}))
        .await
        .unwrap();
    let element = |node: &Value| {
        let role = match node["role"]["value"].as_str()? {
            // Chromium's own word for <summary>, for which ARIA has none.
            "DisclosureTriangle" | "DisclosureTriangleGrouped" => "button",
            "doc-backlink" | "doc-biblioref" | "doc-glossref" | "doc-noteref" => "link",
            role => role,
        };
        let name = node["name"]["value"]
            .as_str()
            .unwrap_or_default()
            // An icon font's glyph is no part of a name.
            .replace(|c| ('\u{e000}'..='\u{f8ff}').contains(&c), "")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let shown = node["ignored"] == false && is_interactive(role);
        Some((
            node["backendDOMNodeId"].as_i64().filter(|_| shown)?,
            (role.to_owned(), name),
        ))
    };
    tree["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(element)
        .collect()
}

#[tokio::test]
async fn roles_and_names_agree_on_the_rust_documentation() {
    let rig = Rig::new().await;
    let sysroot = String::from_utf8(
        Command::new("rustc")
            .args(["--print", "sysroot"])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    let folder = Path::new(sysroot.trim()).join("share/doc/rust/html");
    let (mut total, mut differing) = (0, 0);
    rig.site.serve_folder(folder.clone());
    for page in DOCUMENTATION {
        assert!(
            folder.join(page).exists(),
            "{page} is missing: run `rustup component add rust-docs`"
        );
        rig.act(navigate(&format!("{}/{page}", rig.origin)))
            .await
            .unwrap();
        let (count, differences) = compare(&rig).await;
        println!("{page}: {} of {count} differ", differences.len());
        differences
            .iter()
            .take(8)
            .for_each(|difference| println!("  {difference}"));
        (total, differing) = (total + count, differing + differences.len());
    }
    println!(
        "{} of {total} interactive elements agree",
        total - differing
    );
    assert!(total > 2000 && differing * 100 <= total);
}

#[tokio::test]
async fn roles_and_names_agree_on_every_way_to_label_a_control() {
    let rig = Rig::new().await;
    rig.open(include_str!("controls.html")).await;
    let (count, differences) = compare(&rig).await;
    assert!(
        count > 50 && differences.is_empty(),
        "of {count}: {differences:#?}"
    );
}
