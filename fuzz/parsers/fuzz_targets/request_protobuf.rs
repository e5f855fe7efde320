#![no_main]

use luffer_server::protocol::Response;
use luffer_server::protocol::protobuf::{Envelope, InferResponse};

// A request that parses is answered with its own inputs.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(request) = Envelope::decode(bytes.to_vec().into()).and_then(|envelope| envelope.open(1 << 26)) {
        _ = InferResponse::from(Response { model: String::new(), version: 1, id: request.id, outputs: request.inputs });
    }
});
