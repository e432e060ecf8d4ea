"""Files in BATCHADMIN_S3_BUCKET. Django imports this only when a file is needed, since boto3 is slow to import."""

from boto3.s3.transfer import TransferConfig
from storages.backends.s3 import S3Storage

# With boto3's ten threads and ten parts in memory, sending one large file takes hundreds of megabytes.
TRANSFERS = TransferConfig(max_concurrency=2)
TRANSFERS.max_in_memory_upload_chunks = 2


class Storage(S3Storage):  # type: ignore[misc]
    transfer_config = TRANSFERS
