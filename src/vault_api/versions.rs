//! Check-and-set: writes that Vault takes only together with the object's current version.

use serde_json::{Map, Value};

use super::client::Client;
use super::error::ApiError;
use crate::model::address::Address;

/// Where a request and a read have the object's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    /// The mapping of the request that has `field`, if that is not the request itself.
    within: Option<&'static str>,
    field: &'static str,
    /// A JSON pointer into the `data` of a read.
    version: &'static str,
}

impl Guard {
    pub const KV_SECRET: Self =
        Self { within: Some("options"), field: "cas", version: "/metadata/version" };
    pub const KV_METADATA: Self =
        Self { within: None, field: "metadata_cas", version: "/current_metadata_version" };
    pub const POLICY: Self = Self { within: None, field: "cas", version: "/version" };

    /// The version that `body` names.
    pub fn given(self, body: &Map<String, Value>) -> Option<&Value> {
        self.within.map_or(body.get(self.field), |within| body.get(within)?.get(self.field))
    }

    /// `body` with the version that the object at `address` has now.
    pub async fn with_current(
        self,
        client: &Client,
        address: &Address,
        mut body: Map<String, Value>,
    ) -> Result<Map<String, Value>, ApiError> {
        let read = match client.get(address).await {
            Ok(mut reply) => reply["data"].take(),
            // The reply for a deleted secret has its last version.
            Err(error) if error.status() == Some(404) => {
                error.data.map(|data| *data).unwrap_or_default()
            }
            Err(error) => return Err(error),
        };
        let version = read.pointer(self.version).cloned().unwrap_or(0.into());
        let fields = match self.within {
            Some(within) => body.entry(within).or_insert(Map::new().into()).as_object_mut(),
            None => Some(&mut body),
        };
        fields.map(|fields| fields.insert(self.field.into(), version));
        Ok(body)
    }
}
