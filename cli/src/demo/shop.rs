//! The demo's shop: one checkout page on loopback, and a list of the orders that really reached it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::Html;
use axum::routing::{get, post};
use axum::{Form, Router};
use countersign_client::{Failure, Result};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

const PRICE: u32 = 24;
/// The button of the second checkout.
pub const REORDER: &str = "Order again";

pub struct Shop {
    pub origin: String,
    till: Arc<Till>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Order {
    pub item: String,
    pub address: String,
    pub total: String,
}

struct Till {
    price: watch::Sender<u32>,
    /// The price that the open page last said it shows.
    shown: watch::Sender<u32>,
    orders: watch::Sender<Vec<Order>>,
}

impl Shop {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let failed = |error| {
            let why = format!("The demo's shop cannot listen on {address}: {error}.");
            Failure::internal(why)
        };
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let origin = format!("http://{}", listener.local_addr().map_err(failed)?);
        let till = Arc::new(Till {
            price: watch::Sender::new(PRICE),
            shown: watch::Sender::new(PRICE),
            orders: Default::default(),
        });

        let script = (
            [("content-type", "text/javascript")],
            include_str!("shop.js"),
        );
        let routes = Router::new()
            .route("/checkout", get(|till| checkout(till, "Pay")))
            .route("/reorder", get(|till| checkout(till, REORDER)))
            .route("/shop.js", get(script))
            .route("/price/{shown}", get(price))
            .route("/orders", post(order).get(count))
            .with_state(till.clone());
        let server =
            AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));
        Ok(Self {
            origin,
            till,
            _server: server,
        })
    }

    /// Changes the price, and returns once the open page shows it.
    pub async fn reprice(&self, dollars: u32) -> Result<()> {
        self.till.price.send_replace(dollars);
        let mut shown = self.till.shown.subscribe();
        let updated = shown.wait_for(|shown| *shown == dollars);
        let seen = tokio::time::timeout(Duration::from_secs(30), updated).await;
        seen.map(drop)
            .map_err(|_| Failure::internal("The shop's page did not show the new price."))
    }

    pub fn orders(&self) -> Vec<Order> {
        self.till.orders.borrow().clone()
    }
}

async fn checkout(State(till): State<Arc<Till>>, button: &str) -> Html<String> {
    let price = till.price.borrow().to_string();
    let body = include_str!("checkout.html").replace("{price}", &price);
    page("Checkout", &body.replace("{button}", button))
}

async fn price(State(till): State<Arc<Till>>, Path(shown): Path<u32>) -> String {
    till.shown.send_replace(shown);
    till.price.borrow().to_string()
}

async fn order(State(till): State<Arc<Till>>, Form(order): Form<Order>) -> Html<String> {
    till.orders.send_modify(|orders| orders.push(order));
    let body = format!(
        "<p role=status>Order {} is on its way.</p>",
        till.orders.borrow().len()
    );
    page("Thank you", &body)
}

async fn count(State(till): State<Arc<Till>>) -> Html<String> {
    let count = till.orders.borrow().len();
    page("Orders", &format!("<p>Orders received: {count}</p>"))
}

fn page(title: &str, body: &str) -> Html<String> {
    let titled = include_str!("page.html").replace("{title}", title);
    Html(titled.replace("{body}", body))
}
