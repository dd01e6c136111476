"""Small tools that know nothing of transactions or agents."""
