"""The framework's real CosmosCheckpointStorage, on the loopback stand-in for Cosmos DB."""

import contextlib
import json

from tests.servers.common import need_module


@contextlib.asynccontextmanager
async def cosmos_storage(endpoint, key, database, **client_options):
    need_module("aiohttp")
    storage_type = need_module("agent_framework_azure_cosmos").CosmosCheckpointStorage
    client_type = need_module("azure.cosmos.aio").CosmosClient
    async with client_type(endpoint, key, enable_endpoint_discovery=False, **client_options) as client:
        yield storage_type(cosmos_client=client, database_name=database, container_name="checkpoints")


def everything_in(server):
    """Every item of every container, as bytes."""
    with server.client() as client:
        databases = [client.get_database_client(database["id"]) for database in client.list_databases()]
        containers = [db.get_container_client(found["id"]) for db in databases for found in db.list_containers()]
        items = [item for container in containers for item in container.read_all_items()]
    assert items
    return json.dumps(items).encode()
