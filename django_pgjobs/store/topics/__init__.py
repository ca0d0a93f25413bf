"""The SQL of topics. Read it in this order: publish, windows, consume, subscriptions, clients."""
