"""Calls to one extender. aiohttp is slow to import, so this is loaded only when one is configured."""

import asyncio
import ssl

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from moorage.api.config.model import ExtenderConfig, ExtenderTls
from moorage.kube.proxies import basic_auth, connect_through_socks, is_socks, parse_url, proxy_from_environment
from moorage.kube.tls import data_or_file, join_pair, tls_context


class Endpoint:
    """How an extender is reached: its TLS, the password in its address, and the environment's proxy."""

    def __init__(self, config: ExtenderConfig) -> None:
        url = parse_url(config.url_prefix)
        self._headers = {"Content-Type": "application/json"}
        if url.user or url.password:
            self._headers["Authorization"] = basic_auth(url.user, url.password)
        # aiohttp's errors quote the address, so it is given none of the password.
        self._prefix = str(url.with_user(None)).rstrip("/") if url.scheme in ("http", "https") else None
        self._proxy = proxy_from_environment(url) if self._prefix else None
        self._tls = _tls_context(config)
        self._server_name = (config.tls_config and config.tls_config.server_name) or None
        self._session: aiohttp.ClientSession | None = None

    async def post(self, verb: str, body: bytes) -> bytes:
        """Raises ValueError, whose message holds no secret."""
        if self._prefix is None:
            raise ValueError("urlPrefix: expected an http:// or https:// address")
        self._session = self._session or self._open_session()
        try:
            async with self._session.post(
                f"{self._prefix}/{verb}", data=body, ssl=self._tls, server_hostname=self._server_name
            ) as response:
                if response.status != 200:
                    raise ValueError(f"HTTP status {response.status}")
                return await response.read()
        except aiohttp.ClientHttpProxyError as error:
            raise ValueError(f"the proxy answered {error.status} {error.message}") from None
        except aiohttp.ClientResponseError as error:  # As text, it would quote the proxy's address whole.
            raise ValueError(error.message or type(error).__name__) from None
        except aiohttp.ClientConnectorError as error:
            raise ValueError(f"cannot connect to {error.host}:{error.port}: {error.__cause__ or error}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ValueError(str(error)) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _open_session(self) -> aiohttp.ClientSession:
        socks = self._proxy if self._proxy and is_socks(self._proxy) else None
        return aiohttp.ClientSession(
            connector=_SocksConnector(socks, self._tls) if socks else aiohttp.TCPConnector(limit=0),
            proxy=None if socks else self._proxy,
            headers=self._headers,
            timeout=aiohttp.ClientTimeout(),  # None: the caller keeps `httpTimeout`.
        )


class _SocksConnector(aiohttp.BaseConnector):
    """aiohttp-socks is not used, because it ignores the name that the certificate must have."""

    def __init__(self, proxy: URL, tls: ssl.SSLContext) -> None:
        super().__init__(limit=0)
        self._socks, self._tls = proxy, tls

    async def _create_connection(self, req: aiohttp.ClientRequest, *_: object, **__: object) -> ResponseHandler:
        loop, is_secure = asyncio.get_running_loop(), req.url.scheme == "https"
        _transport, handler = await loop.create_connection(
            lambda: ResponseHandler(loop),
            sock=await connect_through_socks(self._socks, req.url),
            ssl=self._tls if is_secure else None,
            server_hostname=(req.server_hostname or req.url.raw_host) if is_secure else None,
        )
        return handler


def _tls_context(config: ExtenderConfig) -> ssl.SSLContext:
    tls, source = config.tls_config or ExtenderTls(), f"extender {config.name}: tlsConfig"
    authority = data_or_file(tls.ca_data, tls.ca_file, f"{source}.caFile")
    key_pair = join_pair(
        data_or_file(tls.cert_data, tls.cert_file, f"{source}.certFile"),
        data_or_file(tls.key_data, tls.key_file, f"{source}.keyFile"),
    )
    fields = ("caData" if tls.ca_data else "caFile", "insecure")
    return tls_context(authority, key_pair, insecure=tls.insecure, source=source, fields=fields)
