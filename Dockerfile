FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/moorage && /opt/moorage/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/moorage /opt/moorage
ENV PATH=/opt/moorage/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10251
ENTRYPOINT ["moorage"]
CMD ["run", "--listen", ":10251"]
