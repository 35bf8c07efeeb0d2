//! The three calls that etcd-client's build script makes of `tonic-prost-build`.
//!
//! That crate runs `protoc`, which most machines lack, and only an environment variable can point it
//! elsewhere, which `cargo install` cannot be made to set. This one parses the files with `protox`.

use std::error::Error;

use tonic_build::CodeGenBuilder;
use tonic_build::manual::{Method, Service};

pub struct Builder;

pub fn configure() -> Builder {
    Builder
}

impl Builder {
    pub fn build_server(self, is_wanted: bool) -> Self {
        assert!(!is_wanted, "only clients are generated");
        self
    }

    pub fn compile_protos(self, files: &[&str], roots: &[&str]) -> Result<(), Box<dyn Error>> {
        prost_build::Config::new()
            .service_generator(Box::new(Clients))
            .compile_fds(protox::compile(files, roots)?)?;
        Ok(())
    }
}

struct Clients;

impl prost_build::ServiceGenerator for Clients {
    fn generate(&mut self, source: prost_build::Service, code: &mut String) {
        let mut service = Service::builder()
            .name(&source.name)
            .package(&source.package);
        for call in source.methods {
            let mut method = Method::builder()
                .name(call.name)
                .route_name(call.proto_name)
                .input_type(format!("super::{}", call.input_type))
                .output_type(format!("super::{}", call.output_type))
                .codec_path("tonic_prost::ProstCodec");
            if call.client_streaming {
                method = method.client_streaming();
            }
            if call.server_streaming {
                method = method.server_streaming();
            }
            service = service.method(method.build());
        }
        let client = CodeGenBuilder::new().generate_client(&service.build(), "");
        // The types follow Rust's letter case, but the routes must follow the file's.
        let [in_rust, in_file] =
            [source.name, source.proto_name].map(|name| format!("{}.{name}", source.package));
        code.push_str(&client.to_string().replace(&in_rust, &in_file));
    }
}
