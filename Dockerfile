# The same files as `make image` packs, for a machine that has Docker but is not Linux.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN scripts/image.sh files

FROM scratch
COPY --from=build /src/target/image/root /
ENV WHENREADY_HELM=/helm WHENREADY_KUSTOMIZE=/kustomize
USER 65532:65532
ENTRYPOINT ["/whenready"]
CMD ["run"]
