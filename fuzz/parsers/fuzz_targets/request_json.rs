#![no_main]

use luffer_server::protocol::{Response, json};

// What follows a zero byte is the binary tensors. A request that parses is answered with its own inputs.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let json_bytes = bytes.iter().position(|&byte| byte == 0);
    let body = json_bytes.map_or(bytes.to_vec(), |end| [&bytes[..end], &bytes[end + 1..]].concat());
    if let Ok((request, binary)) = json::decode(body.into(), json_bytes, 1 << 26) {
        _ = json::encode(&Response { model: String::new(), version: 1, id: request.id, outputs: request.inputs }, &binary);
    }
});
