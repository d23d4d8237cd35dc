FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo rustc --release --locked --bin whenready -- -C target-feature=+crt-static \
    && cp target/release/whenready /whenready \
    && cp "$(scripts/tools.sh helm)/helm" /helm

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /helm /helm
COPY --from=build /whenready /whenready
ENV WHENREADY_HELM=/helm
USER 65532:65532
ENTRYPOINT ["/whenready"]
CMD ["run"]
