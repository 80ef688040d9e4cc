//! Sets up TLS from the variables that Vault's own CLI reads, and trusts the certificates that it trusts.

use std::path::Path;
use std::sync::Arc;

use reqwest::{ClientBuilder, Url};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::base::{http, p521};

use super::variables::{flag, variable};

const CANNOT_USE: &str = "cannot use the client certificate";
const GIVE_PEM: &str = "give the certificate and its key in PEM form";

pub(super) fn configure(mut builder: ClientBuilder, env: &Env, url: &Url) -> Result<ClientBuilder> {
    let (trusted, identity) = (trusted(env)?, identity(env)?);
    let skips_verify = flag(env, "SKIP_VERIFY")?;
    // As in Vault's CLI, the given certificates replace the system's.
    if let Some(trusted) = trusted.filter(|_| !skips_verify) {
        let config = rustls::ClientConfig::builder_with_provider(p521::provider().into())
            .with_safe_default_protocol_versions()
            .context("cannot set up TLS", "report this as a bug")?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trusted));
        let mut config = match identity {
            None => config.with_no_client_auth(),
            Some(pem) => {
                let key = PrivateKeyDer::from_pem_slice(&pem).context(CANNOT_USE, GIVE_PEM)?;
                let chain = CertificateDer::pem_slice_iter(&pem).flatten().collect();
                config.with_client_auth_cert(chain, key).context(CANNOT_USE, GIVE_PEM)?
            }
        };
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        return Ok(builder.tls_backend_preconfigured(config));
    }
    // Plain HTTP to a loopback address needs no CAs at all.
    if url.scheme() == "http" && url.host_str().is_some_and(http::is_loopback) {
        builder = builder.tls_certs_only([]);
    }
    if let Some(pem) = identity {
        builder =
            builder.identity(reqwest::Identity::from_pem(&pem).context(CANNOT_USE, GIVE_PEM)?);
    }
    Ok(builder.tls_danger_accept_invalid_certs(skips_verify))
}

fn read(name: &str, path: impl AsRef<Path>) -> Result<Vec<u8>> {
    let what = format!("{name}: cannot read {}", path.as_ref().display());
    std::fs::read(&path).context(what, "check the path and its permissions")
}

/// The client's certificate and key, as PEM.
fn identity(env: &Env) -> Result<Option<Vec<u8>>> {
    match (variable(env, "CLIENT_CERT"), variable(env, "CLIENT_KEY")) {
        (Some((cert_name, cert)), Some((key_name, key))) => {
            Ok(Some([read(&cert_name, cert)?, read(&key_name, key)?].join(&b'\n')))
        }
        (None, None) => Ok(None),
        _ => Err(Error::new(
            "only one of VAULT_CLIENT_CERT and VAULT_CLIENT_KEY is set",
            "set both, or neither",
        )),
    }
}

fn trusted(env: &Env) -> Result<Option<Trusted>> {
    let (name, pem) = if let Some((name, path)) = variable(env, "CACERT") {
        let pem = read(&name, path)?;
        (name, pem)
    } else if let Some((name, pem)) = variable(env, "CACERT_BYTES") {
        (name, pem.as_bytes().to_vec())
    } else if let Some((name, dir)) = variable(env, "CAPATH") {
        let mut pem = Vec::new();
        let entries = std::fs::read_dir(dir).on_file(Path::new(dir))?.flatten();
        for entry in entries.filter(|entry| entry.path().is_file()) {
            pem.extend(read(&name, entry.path())?.into_iter().chain(*b"\n"));
        }
        (name, pem)
    } else {
        return Ok(None);
    };
    let certificates = Vec::from_iter(CertificateDer::pem_slice_iter(&pem).flatten());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.clone());
    let by_chain =
        WebPkiServerVerifier::builder_with_provider(roots.into(), p521::provider().into()).build();
    Ok(Some(Trusted { certificates, by_chain: by_chain.map_err(|_| http::no_certificate(&name))? }))
}

/// Trusts a server whose certificate was issued by one of `certificates`, or is one of them.
#[derive(Debug)]
struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    by_chain: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Trusted {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.certificates.contains(own) {
            return self.by_chain.verify_server_cert(own, intermediates, name, ocsp, now);
        }
        // With no roots the check must fail. It looks at the dates first, so these two failures prove them.
        let (parsed, no_roots) = (ParsedCertificate::try_from(own)?, RootCertStore::empty());
        match verify_server_cert_signed_by_trust_anchor(&parsed, &no_roots, &[], now, &[]) {
            Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(other)))
                if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) => {}
            other => other?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}
