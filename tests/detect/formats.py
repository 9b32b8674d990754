"""Made-up credentials in the formats that gitleaks' default configuration covers, and ids that are not credentials.

The table is model-made. `<a36>` stands for 36 random characters of the alphabet `a`, and `<uuid>` for a UUID.
"""

import re
import string
import uuid

ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "b": string.ascii_letters + string.digits + "+/",
    "u": string.ascii_letters + string.digits + "-_",
    "z": string.ascii_letters,
    "l": string.ascii_lowercase + string.digits,
    "U": string.ascii_uppercase + string.digits,
    "h": "0123456789abcdef",
    "c": string.ascii_lowercase + "234567",
    "d": string.digits,
}


def fill(template, chance):
    def draw(match):
        if match[0] == "<uuid>":
            return str(uuid.UUID(int=chance.getrandbits(128), version=4))
        return "".join(chance.choices(ALPHABETS[match[1]], k=int(match[2])))

    return re.sub(r"<uuid>|<([a-zU])(\d+)>", draw, template)


def _table(text):
    return dict(entry.split("=", 1) for entry in text.split())


# Formats that tell themselves apart.
ALONE = _table("""
    1password-secret=A3-<U6>-<U11>-<U5>-<U5>-<U5> 1password-service=ops_eyJ<b260> adobe-secret=p8e-<a32>
    age=AGE-SECRET-KEY-1<U58> airtable-personal=pat<a14>.<h64> alibaba-id=LTAI<a20> anthropic=sk-ant-api03-<u93>AA
    anthropic-admin=sk-ant-admin01-<u93>AA artifactory=AKCp<a69> artifactory-reference=cmVmd<a59>
    atlassian=ATATT3<u186> authress=sc_<l16>.<l5>.acc_<l12>.<b64> aws=AKIA<U16> bedrock-long=ABSK<b128>
    bedrock-short=bedrock-api-key-<b400> entra-secret=<a3><d1>Q~<u34> clickhouse=4b1d<a38> clojars=CLOJARS_<l60>
    cloudflare-origin=v1.0-<h24>-<h146> databricks=dapi<h32> digitalocean-access=doo_v1_<h64>
    digitalocean-personal=dop_v1_<h64> digitalocean-refresh=dor_v1_<h64> discord-bot=<a24>.<u6>.<u38>
    doppler=dp.pt.<a43> duffel=duffel_live_<u43> dynatrace=dt0c01.<U24>.<U64> easypost=EZAK<a54> easypost-test=EZTK<a54>
    facebook-access=<d15>|<u27> facebook-page=EAAC<a150> flutterwave-encryption=FLWSECK_TEST-<h12>
    flutterwave-public=FLWPUBK_TEST-<h32>-X flutterwave-secret=FLWSECK_TEST-<h32>-X fly=fm2_<b200> frameio=fio-u-<u64>
    google=AIza<u35> github-app=ghs_<a36> github-fine=github_pat_<a22>_<a59> github-oauth=gho_<a36>
    github-personal=ghp_<a36> github-refresh=ghr_<a36> gitlab-job=glcbt-<a2>_<u20> gitlab-deploy=gldt-<u20>
    gitlab-flags=glffct-<u20> gitlab-feed=glft-<u20> gitlab-mail=glimt-<u25> gitlab-agent=glagent-<u50>
    gitlab-oauth=gloas-<u64> gitlab-personal=glpat-<u20> gitlab-routable=glpat-<u40>.<l9> gitlab-trigger=glptt-<h40>
    gitlab-registration=GR1348941<u20> gitlab-runner=glrt-<u20> gitlab-runner-routable=glrt-t1_<u40>.<l9>
    gitlab-scim=glsoat-<u20> gitlab-cookie=_gitlab_session=<h32> grafana=eyJrIjoi<a100> grafana-cloud=glc_<b120>
    grafana-service=glsa_<a32>_<h8> harness=pat.<u22>.<h24>.<a20> terraform=<a14>.atlasv1.<a67> heroku=HRKU-AA<u58>
    huggingface=hf_<z34> huggingface-organization=api_org_<z34> infracost=ico-<a32> intra42=s-s4t2ud-<h64>
    jwt=eyJ<a33>.eyJ<u80>.<u43> jwt-base64=ZXlKaGJHY2lPaU<a200> linear=lin_api_<a40> maxmind=<a6>_<a29>_mmk
    teams=https://<l8>.webhook.office.com/webhookb2/<uuid>@<uuid>/IncomingWebhook/<h32>/<uuid> notion=ntn_<d11><a35>
    npm=npm_<a36> octopus=API-<U26> openai=sk-proj-<u156> openshift=sha256~<u43> perplexity=pplx-<a48>
    planetscale=pscale_tkn_<u43> planetscale-oauth=pscale_oauth_<u43> planetscale-password=pscale_pw_<u43>
    postman=PMAK-<h24>-<h34> prefect=pnu_<a36> pulumi=pul-<h40> pypi=pypi-AgE<u180> readme=rdme_<l70>
    rubygems=rubygems_<h48> scalingo=tk-us-<u48> sendgrid=SG.<u22>.<u43> sendinblue=xkeysib-<h64>-<a16>
    sentry-organization=sntrys_eyJ<b130>_<b43> sentry-user=sntryu_<h64> settlemint-application=sm_aat_<a16>
    settlemint-personal=sm_pat_<a16> settlemint-service=sm_sat_<a16> shippo=shippo_live_<h40> shopify=shpat_<h32>
    shopify-custom=shpca_<h32> shopify-private=shppa_<h32> shopify-shared=shpss_<h32>
    sidekiq-url=https://<h8>:<h8>@gems.example slack-app=xapp-1-<U11>-<d13>-<h64> slack-bot=xoxb-<d12>-<d12>-<a24>
    slack-config=xoxe.xoxp-1-<U164> slack-refresh=xoxe-1-<U146> slack-old-bot=xoxb-<d12>-<a24>
    slack-old=xoxs-<d10>-<d10>-<d10>-<h10> slack-workspace=xoxa-2-<a24> slack-user=xoxp-<d12>-<d12>-<d12>-<h32>
    slack-webhook=https://hooks.slack.com/services/T<U8>/B<U10>/<a24> sourcegraph=sgp_<h16>_<h40> square=EAAA<u60>
    stripe=sk_live_<a24> twilio=SK<h32> vault-batch=hvb.<u150> vault-service=hvs.<u95>
""") | {
    "curl-header": "curl -H 'Authorization: Token <h40>' https://api.example",
    "curl-user": "curl -u admin:<a12> https://api.example",
    "freemius": "'secret_key' => 'sk_<a29>'",
    "kubernetes": "kind: Secret\ndata:\n  password: <b15>=\n",
    "nuget": '<add key="ClearTextPassword" value="<a12>" />',
    "private-key": "-----BEGIN " + "PRIVATE KEY-----\n<b64>\n<b64>\n-----END " + "PRIVATE KEY-----",
}

# Formats that are known only beside a name.
NAMED = _table("""
    adafruit_api_key=<l32> adobe_client_id=<h32> airtable_api_key=<a17> algolia_api_key=<h32> alibaba_secret_key=<a30>
    asana_client_id=<d16> asana_client_secret=<l32> beamer_api_token=b_<u44> bitbucket_client_id=<a32>
    bitbucket_client_secret=<u64> bittrex_access_key=<l32> bittrex_secret_key=<l32> meraki_api_key=<h40>
    cloudflare_api_key=<u40> cloudflare_global_key=<h37> codecov_token=<l32> cohere_api_token=<a40>
    coinbase_access_token=<u64> confluent_access_token=<U16> confluent_secret_key=<a64> contentful_delivery_token=<u43>
    datadog_access_token=<l40> dnkey=dnkey-<l26>-<l52> discord_api_token=<h64> discord_client_id=<d18>
    discord_client_secret=<u32> droneci_token=<l32> dropbox_api_token=<l15> dropbox_long_token=<a11>AAAAAAAAAA<u43>
    dropbox_short_token=sl.<u135> etsy_access_token=<l24> facebook_secret=<h32> fastly_api_token=<u32>
    finicity_api_token=<h32> finicity_client_secret=<a20> finnhub_token=<l20> flickr_access_token=<l32>
    freshbooks_access_token=<l64> service_credential=<a24> gitter_access_token=<l40> gocardless_api_token=live_<u40>
    administrator_login_password=<l12> heroku_api_key=<uuid> hubspot_api_key=<uuid> intercom_api_key=<u60>
    jfrog_api_key=<a73> jfrog_identity_token=<a64> kraken_access_token=<b86>== kucoin_access_token=<h24>
    kucoin_secret_key=<uuid> launchdarkly_access_token=<u40> linear_client_secret=<h32> linkedin_client_id=<l14>
    linkedin_client_secret=<a16> lob_api_key=live_<h35> lob_pub_key=live_pub_<h31> looker_client_id=<a20>
    looker_client_secret=<a24> mailchimp_api_key=<h32>-us<d2> mailgun_private_token=key-<h32>
    mailgun_pub_key=pubkey-<h32> mailgun_signing_key=<h32>-<h8>-<h8> mapbox_api_token=pk.<a60>.<a22>
    mattermost_access_token=<l26> messagebird_api_token=<a25> messagebird_client_id=<uuid> netlify_access_token=<u43>
    new_relic_browser_token=NRJS-<h19> new_relic_insert_key=NRII-<a32> new_relic_user_api_id=<l64>
    new_relic_user_api_key=NRAK-<U27> nytimes_access_token=<u32> okta_access_token=00<u40>
    plaid_api_token=access-sandbox-<uuid> plaid_client_id=<l24> plaid_secret_key=<l30> privateai_api_token=<l32>
    rapidapi_access_token=<u50> sendbird_access_id=<uuid> sendbird_access_token=<h40> sentry_access_token=<h64>
    bundle_gems__contribsys__com=<h8>:<h8> snyk_token=<uuid> sonar_token=squ_<h40> squarespace_access_token=<uuid>
    sumo_access_id=su<a12> sumo_access_token=<a64> telegram_bot_token=<d10>:A<u34> travis_token=<a22>
    twitch_api_token=<l30> twitter_access_secret=<a45> twitter_access_token=<d19>-<a30> twitter_api_key=<a25>
    twitter_api_secret=<a50> twitter_bearer_token=AAAAAAAAAAAAAAAAAAAAAA<a90> typeform_api_token=tfp_<u59>
    yandex_access_token=t1.<u40>.<u86> yandex_api_key=AQVN<u36> yandex_aws_token=YC<u38> zendesk_secret_key=<a40>
""")

SENTENCES = ["{0}", "Here it is: {0} Please use it.", '{{"output": "first line\\n{0}"}}', "Try `{0}`.", "1,{0},3"]
ASSIGNMENTS = ["{2}={0}", '{1} = "{0}"', "config:\n  {1}: {0}\n", '{{"{1}": "{0}"}}', "export {2}='{0}'"]


def samples(chance, rounds=1):
    """Yield each format's name and a text with a fresh credential, in each of five settings."""
    for formats, settings in ((ALONE, SENTENCES), (NAMED, ASSIGNMENTS)):
        for name, template in formats.items():
            for setting in settings * rounds:
                yield name, setting.format(fill(template, chance), name, name.upper())


IDS = [
    "<uuid>",
    "<h32>",
    "<h16>",
    "<h40>",
    "<h64>",
    "00-<h32>-<h16>-01",
    "vault:<h32>:12",
    "call_<a24>",
    "call_<d1>_<uuid>",
    "af-call-<h32>",
    "resp_<h48>",
    "msg_<h48>",
    "fc_<h48>",
    "rs_<h48>",
    "conv_<h48>",
    "chatcmpl-<a29>",
    "asst_<a24>",
    "thread_<a24>",
    "run_<a24>",
    "step_<a24>",
    "file-<a22>",
    "assistant-<a22>",
    "vs_<a24>",
    "req_<h32>",
    "req_01<a22>",
    "msg_01<a22>",
    "msg_bdrk_01<a22>",
    "toolu_01<a22>",
    "toolu_vrtx_01<a22>",
    "srvtoolu_01<a22>",
    "tooluse_<u22>",
    "<u22>",
    "<a9>",
    "gen-<d10>-<a20>",
    "cntr_<h48>",
    "mcpr_<h48>",
    "caresp_<h16>00<a32>",
    "oacr_<h16>00<a32>",
    "wfa_<a32><h16>",
    "WorkflowBuilder-<uuid>",
    "AgentExecutor/<uuid>",
    "var_<h16>",
    "01<U24>",
    "order_01<U24>",
    "sha256:<h64>",
    "sha256-<b43>=",
    "sha512-<b86>==",
    "~session-<l52>",
    "fp_<h10>",
    "cus_<a14>",
    "pi_<a24>",
    "https://docs.example/document/d/<u44>/edit",
    "/subscriptions/<uuid>/resourceGroups/rg-<l6>",
    "data:image/png;base64,<b900>",
    "2030-01-02T03:04:05.678901+00:00",
    "gpt-4o-mini-2024-07-18",
    "claude-sonnet-4-5-20250929",
    "gAAAAAB<u900>",
]
