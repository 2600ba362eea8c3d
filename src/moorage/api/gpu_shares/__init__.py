"""Shares of a GPU, as KAI, Volcano and HAMi write them. Until a pod or a node has any, only `names` is loaded."""
