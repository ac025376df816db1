//! Finds what no script can, and hands it to ours: closed shadow roots, the page's listeners, and
//! frames' elements.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cdp::protocol::{DOM, DOMDebugger, Runtime};
use crate::cdp::{Ignored, command};
use crate::driver::page::{Document, Page, Stop};
use crate::driver::script::Remote;

const POINTER_EVENTS: [&str; 8] = [
    "click",
    "dblclick",
    "contextmenu",
    "mousedown",
    "mouseup",
    "pointerdown",
    "pointerup",
    "drop",
];
/// The most nodes that are handed in for one snapshot. The next takes up the rest.
const NODES_AT_ONCE: usize = 5000;
/// A handler on more nodes than this is probably on all links or buttons of some kind, which need
/// no handing in.
const WIDESPREAD: usize = 200;
/// How many of its nodes are looked at for one snapshot, unless one of them turns out to be
/// something else.
const SAMPLE: usize = 32;
/// The levels asked for at a time. Much deeper replies exceed the nesting that JSON parsers take.
const LEVELS: u32 = 24;
const OBJECT_GROUP: &str = "countersign-discovery";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    backend_node_id: i64,
    child_node_count: u64,
    children: Vec<Node>,
    shadow_roots: Vec<Node>,
    shadow_root_type: String,
    content_document: Option<Box<Node>>,
    frame_id: Option<String>,
}

impl Page {
    /// Surveys the documents of one process, given from the top down. Says whether it found
    /// anything new.
    pub(super) async fn discover(&self, documents: &[Document]) -> Result<bool, Stop> {
        let Some(top) = documents.first() else {
            return Ok(false);
        };
        let (roots, listeners, frames) = tokio::join!(
            self.find_closed_roots(top, documents),
            self.find_listeners(top, documents),
            self.find_frames(documents)
        );
        let news = roots? | listeners? | frames?;
        if std::mem::take(&mut top.world.notes.lock().holds_objects) || news {
            top.world.session.send(Runtime::ReleaseObjectGroup {
                object_group: OBJECT_GROUP.into(),
            });
        }
        Ok(news)
    }

    /// Finds the closed shadow roots and the frames that have come since the last snapshot, in a
    /// frame and those above it.
    pub(in crate::driver) async fn uncover(&self, frame_id: &str) -> Result<(), Stop> {
        let (mut sessions, all) = self.read(|tab| {
            let sessions: Vec<_> = tab
                .frames
                .lineage(frame_id)
                .map(|(_, frame)| frame.session().id().clone())
                .collect();
            (sessions, tab.frames.documents())
        })?;
        sessions.dedup();
        for session in sessions {
            let documents: Vec<_> = all
                .iter()
                .filter(|it| *it.world.session.id() == session)
                .cloned()
                .collect();
            if let Some(top) = documents.first() {
                self.find_closed_roots(top, &documents).await?;
                self.find_frames(&documents).await?;
            }
        }
        Ok(())
    }

    /// How often the process has computed style and layout for this tab, unless it does not say.
    /// Ask only once a census has brought the counts up to date: Chromium lets this command
    /// overtake others.
    pub(super) async fn count_renderings(&self, top: &Document) -> Result<Option<String>, Stop> {
        let reply = top.world.session.call::<Value, _>(command::GetMetrics {});
        let reply = unless_replaced(self.ask(reply).await)?.unwrap_or_default();
        let count = |name: &str| {
            Some(
                &reply["metrics"]
                    .as_array()?
                    .iter()
                    .find(|metric| metric["name"] == name)?["value"],
            )
        };
        Ok(count("RecalcStyleCount")
            .zip(count("LayoutCount"))
            .map(|(styles, layouts)| format!("{styles} {layouts}")))
    }

    /// The node of a frame's element, in the process of the frame above.
    pub(in crate::driver) async fn frame_owner(
        &self,
        parent: &Document,
        frame_id: &str,
    ) -> Result<i64, Stop> {
        let owner = parent.world.session.call::<Node, _>(DOM::GetFrameOwner {
            frame_id: frame_id.to_owned(),
        });
        Ok(self.ask(owner).await?.backend_node_id)
    }

    async fn find_frames(&self, documents: &[Document]) -> Result<bool, Stop> {
        let mut news = false;
        for parent in documents {
            let children: Vec<_> = self.read(|tab| {
                let known = &parent.world.notes.lock().adopted_frames;
                let children = tab
                    .frames
                    .iter()
                    .filter(|(_, frame)| frame.parent() == Some(&parent.frame_id));
                children
                    .map(|(id, _)| id.clone())
                    .filter(|id| !known.contains(id))
                    .collect()
            })?;
            for id in children {
                let Some(owner) = unless_replaced(self.frame_owner(parent, &id).await)? else {
                    continue;
                };
                self.hand_in(parent, "adoptFrame", Some(json!({ "value": id })), &[owner])
                    .await?;
                parent.world.notes.lock().adopted_frames.insert(id);
                news = true;
            }
        }
        Ok(news)
    }

    async fn find_listeners(&self, top: &Document, documents: &[Document]) -> Result<bool, Stop> {
        #[derive(Deserialize)]
        struct Listeners {
            listeners: Vec<Listener>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Listener {
            #[serde(rename = "type")]
            event: String,
            backend_node_id: Option<i64>,
            #[serde(default)]
            script_id: String,
            #[serde(default)]
            line_number: i64,
            #[serde(default)]
            column_number: i64,
        }
        let mut news = false;
        // From the bottom up, since a document's list includes those of the frames within it.
        for document in documents.iter().rev() {
            let Some(object_id) = unless_replaced(self.document_object(document).await)? else {
                continue;
            };
            // Without `pierce`, only the listeners of our own world would be listed.
            let all = DOMDebugger::GetEventListeners {
                object_id,
                depth: Some(i32::MAX.unsigned_abs()),
                pierce: Some(true),
            };
            let listed = unless_replaced(
                self.ask::<Listeners>(document.world.session.call(all))
                    .await,
            )?;
            let mut by_handler: BTreeMap<_, Vec<i64>> = BTreeMap::new();
            {
                let known = &top.world.notes.lock().adopted_listeners;
                for listener in listed.map(|listed| listed.listeners).unwrap_or_default() {
                    let node = listener
                        .backend_node_id
                        .filter(|node| !known.contains(node));
                    if let Some(node) =
                        node.filter(|_| POINTER_EVENTS.contains(&listener.event.as_str()))
                    {
                        let handler = (
                            listener.script_id,
                            listener.line_number,
                            listener.column_number,
                        );
                        by_handler.entry(handler).or_default().push(node);
                    }
                }
            }
            let mut nodes = Vec::new();
            for group in by_handler.into_values() {
                if group.len() > WIDESPREAD {
                    let sample: Vec<i64> = group
                        .iter()
                        .copied()
                        .step_by(group.len() / SAMPLE)
                        .collect();
                    if !self.adopt_listeners(top, document, sample).await? {
                        continue;
                    }
                    news = true;
                }
                nodes.extend(group);
            }
            news |= self.adopt_listeners(top, document, nodes).await?;
        }
        Ok(news)
    }

    /// Says whether any of the nodes was not already known as something to act on.
    async fn adopt_listeners(
        &self,
        top: &Document,
        document: &Document,
        nodes: Vec<i64>,
    ) -> Result<bool, Stop> {
        let fresh: Vec<i64> = {
            let mut notes = top.world.notes.lock();
            notes.holds_objects |= !nodes.is_empty();
            nodes
                .into_iter()
                .filter(|node| notes.adopted_listeners.insert(*node))
                .take(NODES_AT_ONCE)
                .collect()
        };
        self.hand_in(document, "adoptListeners", None, &fresh).await
    }

    /// Fetching the whole tree is slow, so it is done only when Chromium counts nodes that the
    /// script cannot reach.
    async fn find_closed_roots(
        &self,
        top: &Document,
        documents: &[Document],
    ) -> Result<bool, Stop> {
        let surplus = self.surplus(top, documents).await?;
        if surplus == 0 || surplus == top.world.notes.lock().surplus {
            return Ok(false);
        }
        let roots = self.closed_roots(top).await?;
        for document in documents {
            let own = roots
                .iter()
                .filter(|(frame_id, _)| *frame_id == document.frame_id);
            self.hand_in(
                document,
                "adoptRoots",
                None,
                &own.map(|(_, root)| *root).collect::<Vec<_>>(),
            )
            .await?;
        }
        let surplus = self.surplus(top, documents).await?;
        top.world.notes.lock().surplus = surplus;
        Ok(!roots.is_empty())
    }

    async fn surplus(&self, top: &Document, documents: &[Document]) -> Result<i64, Stop> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Search {
            search_id: String,
            result_count: i64,
        }
        // An empty query matches every node, in closed roots too.
        let session = &top.world.session;
        let search = session.call(DOM::PerformSearch {
            query: String::new(),
            include_user_agent_shadow_dom: None,
        });
        let counts: Vec<_> = documents
            .iter()
            .map(|document| self.call::<i64>(document, "census", &[]))
            .collect();
        let Search {
            search_id,
            mut result_count,
        } = self.ask(search).await?;
        top.world.notes.lock().nodes = Some(result_count);
        session.send(DOM::DiscardSearchResults { search_id });
        for count in counts {
            result_count -= unless_replaced(count.await)?.unwrap_or_default();
        }
        Ok(result_count)
    }

    /// The frame and node of each closed shadow root in a process.
    async fn closed_roots(&self, top: &Document) -> Result<Vec<(String, i64)>, Stop> {
        #[derive(Deserialize)]
        struct Described {
            node: Node,
        }
        let describe = |object_id, backend_node_id| {
            top.world
                .session
                .call::<Described, _>(command::DescribeNode {
                    depth: LEVELS,
                    pierce: true,
                    object_id,
                    backend_node_id,
                })
        };
        let mut asked = vec![(
            top.frame_id.clone(),
            describe(Some(self.document_object(top).await?), None),
        )];
        let mut roots = Vec::new();
        while let Some((frame_id, reply)) = asked.pop() {
            let Some(described) = unless_replaced(self.ask(reply).await)? else {
                continue;
            };
            let mut nodes = vec![(frame_id, described.node)];
            while let Some((frame_id, node)) = nodes.pop() {
                if node.shadow_root_type == "user-agent" {
                    continue;
                }
                if node.child_node_count > 0 && node.children.is_empty() {
                    asked.push((frame_id, describe(None, Some(node.backend_node_id))));
                    continue;
                }
                if node.shadow_root_type == "closed" {
                    roots.push((frame_id.clone(), node.backend_node_id));
                }
                nodes.extend(
                    node.frame_id
                        .zip(node.content_document.map(|document| *document)),
                );
                nodes.extend(
                    node.children
                        .into_iter()
                        .chain(node.shadow_roots)
                        .map(|child| (frame_id.clone(), child)),
                );
            }
        }
        roots.truncate(NODES_AT_ONCE);
        Ok(roots)
    }

    async fn document_object(&self, document: &Document) -> Result<String, Stop> {
        if let Some(known) = document.world.notes.lock().document_object.clone() {
            return Ok(known);
        }
        let object = self
            .ask(document.world.object("document"))
            .await?
            .result
            .object_id
            .ok_or(Stop::Replaced)?;
        Ok(document
            .world
            .notes
            .lock()
            .document_object
            .insert(object)
            .clone())
    }

    /// Calls a method of the script with nodes as its last arguments, leaving out those that have
    /// gone. Gives its answer, if that is yes or no.
    pub(in crate::driver) async fn hand_in(
        &self,
        document: &Document,
        method: &str,
        first: Option<Value>,
        nodes: &[i64],
    ) -> Result<bool, Stop> {
        #[derive(Deserialize)]
        struct Resolved {
            object: Remote<Ignored>,
        }
        let world = &document.world;
        let resolve = |node: &i64| {
            let wanted = command::ResolveNode {
                backend_node_id: *node,
                execution_context_id: world.context_id,
                object_group: OBJECT_GROUP,
            };
            world.session.call::<Resolved, _>(wanted)
        };
        let replies: Vec<_> = nodes.iter().map(resolve).collect();
        let resolved = self
            .wait(join_all(replies))
            .await?
            .into_iter()
            .filter_map(|reply| reply.ok()?.object.object_id);
        let objects: Vec<_> = resolved
            .map(|object| json!({ "objectId": object }))
            .collect();
        if objects.is_empty() {
            return Ok(false);
        }
        let reply = world.invoke(method, Value::Null, first.into_iter().chain(objects));
        let answer = unless_replaced(self.ask(reply).await)?.and_then(|reply| reply.result.value);
        Ok(answer.is_some_and(|answer| answer.value == true))
    }
}

/// Frames and nodes come and go while a page is read.
fn unless_replaced<T>(result: Result<T, Stop>) -> Result<Option<T>, Stop> {
    match result {
        Err(Stop::Replaced) => Ok(None),
        other => other.map(Some),
    }
}
