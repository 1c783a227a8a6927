"""Cards for the tests in this folder."""


def card(name="Revenue", description="Answers questions about sales.", skills=None, **more):
    skill = {"id": "forecast", "name": "Forecast", "description": "Predicts the next quarter.", "tags": ["finance"]}
    return {
        "name": name,
        "description": description,
        "version": "1",
        "supportedInterfaces": [{"url": "", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [skill] if skills is None else skills,
        **more,
    }
