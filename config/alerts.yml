# Example Prometheus alert rules. They assume a scrape job named "retinode"; tune the limits to your clinic.
# Every process of a node reports the same figures, so each rule takes one of them.
groups:
  - name: retinode
    rules:
      - alert: RetinodeDown
        expr: up{job="retinode"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} or its database does not answer."
      - alert: RetinodeHasNoWorker
        expr: max(retinode_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is alive, so nothing is analysed or sent.
      - alert: RetinodeDiskNearlyFull
        expr: min(retinode_disk_free_bytes / retinode_disk_total_bytes) < 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Under a tenth of the disk is free. A full disk refuses images.
      - alert: RetinodeDestinationStuck
        expr: max by (destination) (retinode_oldest_queued_delivery_seconds) > 1800
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A report has been queued for {{ $labels.destination }} for over 30 minutes."
      - alert: RetinodeStudyHeld
        expr: max(retinode_unfinished_studies{status="held"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A study needs a person. The worklist says why.
      - alert: RetinodeQueueLong
        expr: max(retinode_unfinished_studies{status="queued"}) > 50
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Studies arrive faster than they are analysed and sent.
      - alert: RetinodeReviewBacklog
        expr: max(retinode_unfinished_studies{status="waiting"}) > 20
        for: 1d
        labels: {severity: info}
        annotations:
          summary: Reports are piling up for review.
      - alert: RetinodeReceivesNothing
        expr: time() - max(retinode_last_received_timestamp_seconds > 0) > 4 * 86400
        labels: {severity: warning}
        annotations:
          summary: No image has arrived for four days. Check the routing rules in PACS.
