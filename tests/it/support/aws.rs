//! A stateful mock of the part of AWS IAM that Vault's engine and auth method use. It refuses a dead key.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use super::server::{Response, Server};

pub const FIRST_KEY: &str = "AKIAFIRSTKEYOFTHEMOCK";

pub struct Iam {
    pub server: Server,
    keys: Arc<Mutex<BTreeSet<String>>>,
}

impl Iam {
    pub fn start() -> Self {
        let keys = Arc::new(Mutex::new(BTreeSet::from([FIRST_KEY.to_owned()])));
        let live = keys.clone();
        let server = Server::start(move |request| {
            let url = reqwest::Url::parse(&format!(
                "http://localhost/?{}",
                String::from_utf8_lossy(&request.body)
            ))
            .unwrap();
            let form: HashMap<_, _> = url.query_pairs().into_owned().collect();
            let mut keys = live.lock().unwrap();
            if !keys
                .iter()
                .any(|key| request.header("authorization").contains(&format!("Credential={key}/")))
            {
                let error = "<ErrorResponse><Error><Code>InvalidClientTokenId</Code></Error></ErrorResponse>";
                return Response::bytes(403, error);
            }
            let action = form["Action"].as_str();
            let result = match action {
                "GetUser" | "CreateUser" => "<User><UserName>vault</UserName></User>".into(),
                "CreateAccessKey" => {
                    let key = format!("AKIA{:020}", fastrand::u64(..));
                    keys.insert(key.clone());
                    format!(
                        "<AccessKey><AccessKeyId>{key}</AccessKeyId><SecretAccessKey>of-{key}</SecretAccessKey></AccessKey>"
                    )
                }
                "DeleteAccessKey" => {
                    assert!(keys.remove(&form["AccessKeyId"]));
                    String::new()
                }
                "AttachUserPolicy" => String::new(),
                _ => {
                    return Response::bytes(
                        400,
                        "<ErrorResponse><Error><Code>InvalidAction</Code></Error></ErrorResponse>",
                    );
                }
            };
            Response::bytes(
                200,
                format!(
                    "<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
                ),
            )
        });
        Self { server, keys }
    }

    pub fn knows(&self, key: &str) -> bool {
        self.keys.lock().unwrap().contains(key)
    }
}
