# Backs up the store and every cluster. Keep what `stockman backup key` prints somewhere else.
apiVersion: stockman.dev/v1alpha1
kind: BackupPolicy
metadata: {name: default}
spec:
  directory: /var/backups/stockman
  every: 6h
  keep: 28
