"""Who is here: advertisements, each node's view of them, and the encrypted log that one node keeps."""

from fabric.directory.advertiser import Advertiser, Offer
from fabric.directory.consumer import Consumer
from fabric.directory.log import DirectoryLog
from fabric.directory.snapshots import describe_cluster
from fabric.directory.view import View

__all__ = ["Advertiser", "Consumer", "DirectoryLog", "Offer", "View", "describe_cluster"]
