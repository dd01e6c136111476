"""The peers' sides. They run in `.venv-bench`, with all telemetry off."""

import os

os.environ.update(
    AGENT_FRAMEWORK_USER_AGENT_DISABLED="true",
    AUTOGEN_DISABLE_RUNTIME_TRACING="true",
    ENABLE_INSTRUMENTATION="false",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    OTEL_SDK_DISABLED="true",
)
