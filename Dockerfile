# An image of Quorate, for `backup_config.image`. Build it for the hosts' CPU:
#   docker build --platform linux/s390x -t registry.example.com/quorate:0.1.0 .

FROM rust:1-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends protobuf-compiler
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin quorate

FROM debian:trixie-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/quorate /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/quorate"]
