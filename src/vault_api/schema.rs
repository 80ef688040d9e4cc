//! Asks the server about a path: which methods and fields it accepts, and which capabilities the
//! token has on it.

use std::collections::BTreeMap;
use std::rc::Rc;

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::client::{Client, HELP_QUERY};
use super::error::ApiError;
use super::route::Route;
use crate::base::retry::Repeat;
use crate::model::address::Address;

/// Paths in one `sys/capabilities-self` request. The server's response time grows faster than the
/// number of paths.
const PATHS_AT_ONCE: usize = 100;

impl Client {
    /// Returns the server's description of `address`, or `None` if there is no such route. The
    /// request has no side effects, because the server runs no handler for it.
    pub async fn route(&self, address: &Address) -> Result<Option<Rc<Route>>, ApiError> {
        let folder =
            address.with_path(address.path.rsplit_once('/').map_or("", |(folder, _)| folder));
        if let Some(route) = self.routes.borrow().get(&folder) {
            return Ok(Some(route.clone()));
        }
        let Some(route) = self.describe(address).await?.map(Rc::new) else { return Ok(None) };
        // Cache the route for the other names in this folder. Under `sys/` only `{name}` patterns
        // are cached, because other patterns there would also match fixed routes.
        let ends_in_a_name = route.template.ends_with("/{name}")
            || (route.template.ends_with('}') && !address.path.starts_with("sys/"));
        if ends_in_a_name && !route.has_variants {
            self.routes.borrow_mut().insert(folder, route.clone());
        }
        Ok(Some(route))
    }

    /// Like `route`, but never takes the description of another name in the same folder.
    pub async fn describe(&self, address: &Address) -> Result<Option<Route>, ApiError> {
        match self.get(&address.with_path(address.path.clone() + HELP_QUERY)).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            // If the reply has no description, the route exists but nothing is known about it.
            reply => {
                Ok(Route::parse(&reply?).or(Some(Route { can_post: true, ..Route::default() })))
            }
        }
    }

    /// The capabilities of `token`, or else of the client's own, on each of `paths` in `namespace`.
    pub async fn capabilities_of(
        &self,
        token: Option<&str>,
        namespace: &str,
        paths: &[&str],
    ) -> Result<BTreeMap<String, Vec<String>>, ApiError> {
        let path = if token.is_some() { "sys/capabilities" } else { "sys/capabilities-self" };
        let address = Address { namespace: namespace.to_owned(), path: path.into() };
        let mut all = BTreeMap::new();
        for paths in paths.chunks(PATHS_AT_ONCE) {
            let reply = self
                .call(
                    Method::POST,
                    &address,
                    Some(&json!({"paths": paths, "token": token})),
                    Repeat::Safe,
                )
                .await?;
            let of = |path: &&str| {
                Some(((*path).to_owned(), Vec::deserialize(&reply["data"][*path]).ok()?))
            };
            all.extend(paths.iter().filter_map(of));
        }
        Ok(all)
    }
}
