//! What a GraphQL request asks for.

use apollo_parser::Parser;
use apollo_parser::cst::{Definition, OperationDefinition};
use countersign_proto::digest::sha256_hex;

use crate::gate::request::Request;
use crate::secrets::names::is_anti_forgery;

const MOST_TOKENS: usize = 100_000;
const DEEPEST: usize = 200;
const MOST_BATCHED: usize = 256;
/// Keys by which a server may look a document up, in place of reading `query`.
const STORED_DOCUMENT: [&str; 5] = ["documentId", "doc_id", "queryId", "query_id", "hash"];
const PERSISTED_HASH: &str = "extensions.persistedQuery.sha256Hash";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Operations {
    /// Each that would run is a query or a subscription.
    Reads,
    /// The top-level fields of the mutations.
    Mutations(Vec<String>),
    /// The server has the document, or it cannot be parsed.
    Unknown,
}

/// `None` for a request that is not GraphQL.
pub(super) fn operations(request: &Request) -> Option<Operations> {
    if request.media_type == "application/graphql" {
        let in_address = request.query.iter().any(|(name, _)| name == "query");
        let document = std::str::from_utf8(&request.body)
            .ok()
            .filter(|_| !in_address);
        return Some(
            document
                .and_then(|it| run(it, None))
                .unwrap_or(Operations::Unknown),
        );
    }

    // A batch is a list of requests, and a socket wraps one in a payload.
    let mut batch: Vec<(&str, Vec<(&str, &str)>)> = Vec::new();
    let in_address = request
        .query
        .iter()
        .filter(|(name, _)| is_graphql_key(name));
    let in_body = request
        .fields
        .iter()
        .flatten()
        .filter(|(name, _)| !is_anti_forgery(name));
    for (name, value) in in_address.chain(in_body) {
        let (member, key) = match name.split_once("].").filter(|_| name.starts_with('[')) {
            Some(parts) => parts,
            None => ("", name.strip_prefix("payload.").unwrap_or(name)),
        };
        match batch.last_mut().filter(|(last, _)| *last == member) {
            Some((_, fields)) => fields.push((key, value)),
            None => batch.push((member, vec![(key, value)])),
        }
    }
    // The name of a batch in its address is no member of it.
    if batch.len() > 1 {
        batch.retain(|(member, fields)| !member.is_empty() || one(fields, false).is_some());
    }

    let members = batch.iter().take(MOST_BATCHED);
    let found: Vec<_> = members
        .map(|(_, fields)| one(fields, request.is_message()))
        .collect();
    let mutations = found
        .iter()
        .flatten()
        .flat_map(|operations| match operations {
            Operations::Mutations(fields) => fields.clone(),
            Operations::Reads | Operations::Unknown => Vec::new(),
        });
    let mutations: Vec<String> = mutations.collect();

    let whole =
        batch.len() <= MOST_BATCHED && (request.fields.is_some() || request.body.is_empty());
    if !mutations.is_empty() {
        Some(Operations::Mutations(mutations))
    } else if found.iter().all(Option::is_none) {
        None
    } else if whole && found.iter().all(|it| *it == Some(Operations::Reads)) {
        Some(Operations::Reads)
    } else {
        Some(Operations::Unknown)
    }
}

/// Any other parameter of the address, such as a language, is for something in front of GraphQL.
fn is_graphql_key(name: &str) -> bool {
    ["query", "operationName", "variables", "extensions", "id"].contains(&name)
        || STORED_DOCUMENT.contains(&name)
}

fn one(fields: &[(&str, &str)], on_socket: bool) -> Option<Operations> {
    let values = |key: &'static str| fields.iter().filter(move |it| it.0 == key).map(|it| it.1);
    let documents: Vec<&str> = values("query").collect();
    let names: Vec<&str> = values("operationName").collect();

    let has_variables = fields.iter().any(|(key, _)| key.starts_with("variables"));
    let is_stored = |key: &str| STORED_DOCUMENT.contains(&key) || (key == "id" && !on_socket);
    let stored = fields.iter().any(|(key, _)| is_stored(key));
    let persisted = fields.iter().any(|(key, value)| {
        key.contains("persistedQuery") || (*key == "extensions" && value.contains("persistedQuery"))
    });
    if documents.is_empty() {
        let named = !names.is_empty();
        let is_graphql = persisted || (has_variables && (stored || named));
        return is_graphql.then_some(Operations::Unknown);
    }

    // With repeated keys, the server may take any pair of them.
    let name = match names[..] {
        [name] if !matches!(name, "" | "null") => Some(name),
        _ => None,
    };
    let results: Vec<_> = documents.iter().take(4).map(|it| run(it, name)).collect();
    let is_mutation = |it: &&Operations| matches!(it, Operations::Mutations(_));
    if let Some(mutation) = results.iter().flatten().find(is_mutation) {
        return Some(mutation.clone());
    }
    if results.iter().all(Option::is_none) && !has_variables && names.is_empty() {
        return None;
    }

    // Any other key could make it something else, such as a query that is saved under a name.
    let is_known = |key: &str| {
        ["query", "operationName"].contains(&key)
            || key.starts_with("variables")
            || key.starts_with("extensions")
            || (on_socket && ["id", "type"].contains(&key))
    };
    let is_its_hash = |hash: &str| documents.iter().all(|it| sha256_hex(it.as_bytes()) == hash);
    let is_plain = results == [Some(Operations::Reads)]
        && documents.len() == 1
        && fields.iter().all(|(key, _)| is_known(key))
        && (!persisted || values(PERSISTED_HASH).next().is_some_and(is_its_hash));
    Some(if is_plain {
        Operations::Reads
    } else {
        Operations::Unknown
    })
}

/// What the document does when the operation of that name is chosen, or any if there is no name.
/// `None` if it is no GraphQL document.
fn run(document: &str, chosen: Option<&str>) -> Option<Operations> {
    let parser = Parser::new(document)
        .token_limit(MOST_TOKENS)
        .recursion_limit(DEEPEST);
    let tree = parser.parse();
    if tree.errors().next().is_some() {
        return None;
    }

    let all = tree
        .document()
        .definitions()
        .filter_map(|definition| match definition {
            Definition::OperationDefinition(operation) => Some(operation),
            _ => None,
        });
    let mut operations: Vec<OperationDefinition> = all.collect();
    let is_chosen =
        |it: &OperationDefinition| it.name().is_some_and(|it| Some(&*it.text()) == chosen);
    // A server may ignore a name that matches nothing.
    if operations.iter().any(is_chosen) {
        operations.retain(is_chosen);
    }
    if operations.is_empty() {
        return None;
    }

    operations.retain(|it| {
        it.operation_type()
            .is_some_and(|it| it.mutation_token().is_some())
    });
    if operations.is_empty() {
        return Some(Operations::Reads);
    }
    let selections = operations
        .iter()
        .filter_map(OperationDefinition::selection_set);
    let names = selections
        .flat_map(|set| set.selections())
        .map(|selection| match selection {
            apollo_parser::cst::Selection::Field(field) => field
                .name()
                .map(|name| name.text().to_string())
                .unwrap_or_default(),
            // What a fragment holds could be anything, so only the same document is the same.
            _ => sha256_hex(document.as_bytes()),
        });
    Some(Operations::Mutations(names.collect()))
}
