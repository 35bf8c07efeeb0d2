# From the repository's root: docker build -f configs/docker/Dockerfile -t tessera .

FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p tessera-server -p tessera-loadgen -p tessera-move

FROM debian:bookworm-slim
# The Helm chart's scripts need redis-cli. Its package adds a user, who must not get the id 999.
RUN groupadd --gid 999 tessera \
    && useradd --uid 999 --gid 999 --home-dir /data --shell /usr/sbin/nologin tessera \
    && install -d -o tessera -g tessera /data \
    && apt-get update \
    && apt-get install --yes --no-install-recommends redis-tools \
    && rm -rf /var/lib/apt/lists
COPY --from=build /src/target/release/tessera-server /src/target/release/tessera-loadgen \
    /src/target/release/tessera-move /usr/local/bin/
USER 999:999
WORKDIR /data
VOLUME /data
EXPOSE 6379
ENTRYPOINT ["tessera-server"]
