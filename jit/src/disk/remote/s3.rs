//! The client of S3 and its likes. `object_store`'s own TLS and signatures need a C compiler, so it is given others.

use std::sync::Arc;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use luffer_hlo::{Result, invalid};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, HttpClient, HttpConnector};
use object_store::client::{Signer, SigningAlgorithm};
use object_store::{ClientOptions, RetryConfig};
use sha2::{Digest, Sha256};

/// The endpoint, the region and the credentials come from the `AWS_*` variables.
pub(super) fn open(bucket: &str) -> Result<AmazonS3> {
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    let endpoint = endpoint.iter().find_map(|key| builder.get_config_value(key));
    let connector = Connector { needs_roots: !endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) };
    // Compiling is quicker than a second try.
    let retry = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    let builder = builder.with_http_connector(connector).with_crypto_provider(Arc::new(Sha2)).with_retry(retry);
    builder.build().map_err(|error| invalid!("{error}"))
}

fn failure(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> object_store::Error {
    object_store::Error::Generic { store: "S3", source: error.into() }
}

#[derive(Debug)]
struct Connector {
    /// Reading the system's certificates takes longer than many compiles.
    needs_roots: bool,
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        let mut roots = rustls::RootCertStore::empty();
        if self.needs_roots {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls_graviola::default_provider()));
        let tls = tls.with_safe_default_protocol_versions().map_err(failure)?.with_root_certificates(roots);
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls.with_no_client_auth()).http1_only();
        let client = client.connect_timeout(Duration::from_secs(5)).read_timeout(Duration::from_secs(15));
        client.build().map(HttpClient::new).map_err(failure)
    }
}

#[derive(Debug)]
struct Sha2;

/// A hash under way, and then its value.
struct Running<T>(T, [u8; 32]);

impl CryptoProvider for Sha2 {
    fn digest(&self, algorithm: DigestAlgorithm) -> object_store::Result<Box<dyn DigestContext>> {
        check(algorithm)?;
        Ok(Box::new(Running(Sha256::new(), [0; 32])))
    }

    fn hmac(&self, algorithm: DigestAlgorithm, secret: &[u8]) -> object_store::Result<Box<dyn HmacContext>> {
        check(algorithm)?;
        Ok(Box::new(Running(Hmac::<Sha256>::new_from_slice(secret).map_err(failure)?, [0; 32])))
    }

    fn sign(&self, algorithm: SigningAlgorithm, _: &[u8]) -> object_store::Result<Box<dyn Signer>> {
        Err(failure(format!("{algorithm:?} is not supported")))
    }
}

fn check(algorithm: DigestAlgorithm) -> object_store::Result<()> {
    if algorithm == DigestAlgorithm::Sha256 { Ok(()) } else { Err(failure(format!("{algorithm:?} is not supported"))) }
}

impl DigestContext for Running<Sha256> {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(&mut self) -> object_store::Result<&[u8]> {
        self.1 = self.0.finalize_reset().into();
        Ok(&self.1)
    }
}

impl HmacContext for Running<Hmac<Sha256>> {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(&mut self) -> object_store::Result<&[u8]> {
        self.1 = self.0.clone().finalize().into_bytes().into();
        Ok(&self.1)
    }
}
