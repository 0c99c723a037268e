"""The names of RPC interfaces and of their calls, as Zeek spells them."""

_INTERFACES = {
    "e1af8308-5d1f-11c9-91a4-08002b14a0fa": "epmapper",
    "afa8bd80-7d8a-11c9-bef4-08002b102989": "mgmt",
    "367abb81-9844-35f1-ad32-98f038001003": "svcctl",
    "1ff70682-0a51-30e8-076d-740be8cee98b": "atsvc",
    "86d35949-83c9-4044-b424-db363231fd0c": "ITaskSchedulerService",
    "e3514235-4b06-11d1-ab04-00c04fc2dcd2": "drsuapi",
    "12345678-1234-abcd-ef00-01234567cffb": "netlogon",
    "12345778-1234-abcd-ef00-0123456789ab": "lsarpc",
    "12345778-1234-abcd-ef00-0123456789ac": "samr",
    "12345678-1234-abcd-ef00-0123456789ab": "spoolss",
    "76f03f96-cdfd-44fc-a22c-64950a001209": "IRemoteWinspool",
    "4b324fc8-1670-01d3-1278-5a47bf6ee188": "srvsvc",
    "6bffd098-a112-3610-9833-46c3f87e345a": "wkssvc",
    "338cd001-2244-31f1-aaaa-900038001003": "winreg",
    "82273fdc-e32a-18c3-3f78-827929dc23ea": "eventlog",
    "3919286a-b10c-11d0-9ba8-00c04fd92ef5": "dssetup",
    "4fc742e0-4a10-11cf-8273-00aa004ae673": "netdfs",
    "c681d488-d850-11d0-8c52-00c04fd90f7e": "efsrpc",
    "df1941c5-fe89-4e79-bf10-463657acf44d": "efsrpc2",
    "3dde7c30-165d-11d1-ab8f-00805f14db40": "BackupKey",
    "99fcfec4-5260-101b-bbcb-00aa0021347a": "IObjectExporter",
    "4d9f4ab8-7d1c-11cf-861e-0020af6e7c57": "IActivation",
    "000001a0-0000-0000-c000-000000000046": "IRemoteSCMActivator",
    "00000131-0000-0000-c000-000000000046": "IRemUnknown",
    "00000143-0000-0000-c000-000000000046": "IRemUnknown2",
    "00020400-0000-0000-c000-000000000046": "IDispatch",
    "f309ad18-d86a-11d0-a075-00c04fb68820": "IWbemLevel1Login",
    "d4781cd6-e5d3-44df-ad94-930efe48a887": "IWbemLoginClientID",
    "9556dc99-828c-11cf-a37e-00aa003240c7": "IWbemServices",
    "027947e1-d731-11ce-a357-000000000001": "IEnumWbemClassObject",
    "44aca675-e8fc-11d0-a07c-00c04fb68820": "IWbemCallResult",
    "1c1c45ee-4395-11d2-b60b-00104b703efd": "IWbemFetchSmartEnum",
    "423ec01e-2e35-11d2-b604-00104b703efd": "IWbemWCOSmartEnum",
}
# Calls in order of their numbers. A number says where the count goes on.
_CALLS = {
    "epmapper": "ept_insert ept_delete ept_lookup ept_map",
    "svcctl": """CloseServiceHandle ControlService DeleteService LockServiceDatabase QueryServiceObjectSecurity
        SetServiceObjectSecurity QueryServiceStatus 11 ChangeServiceConfigW CreateServiceW EnumDependentServicesW
        EnumServicesStatusW OpenSCManagerW OpenServiceW QueryServiceConfigW QueryServiceLockStatusW StartServiceW
        GetServiceDisplayNameW GetServiceKeyNameW 23 ChangeServiceConfigA CreateServiceA EnumDependentServicesA
        EnumServicesStatusA OpenSCManagerA OpenServiceA QueryServiceConfigA QueryServiceLockStatusA StartServiceA
        36 ChangeServiceConfig2A ChangeServiceConfig2W QueryServiceConfig2A QueryServiceConfig2W QueryServiceStatusEx
        EnumServicesStatusExA EnumServicesStatusExW 44 CreateServiceWOW64A CreateServiceWOW64W 60 CreateWowService
        64 OpenSCManager2""",
    "atsvc": "NetrJobAdd NetrJobDel NetrJobEnum NetrJobGetInfo",
    "ITaskSchedulerService": """SchRpcHighestVersion SchRpcRegisterTask SchRpcRetrieveTask SchRpcCreateFolder
        SchRpcSetSecurity SchRpcGetSecurity SchRpcEnumFolders SchRpcEnumTasks SchRpcEnumInstances SchRpcGetInstanceInfo
        SchRpcStopInstance SchRpcStop SchRpcRun SchRpcDelete SchRpcRename SchRpcScheduledRuntimes SchRpcGetLastRunInfo
        SchRpcGetTaskInfo SchRpcGetNumberOfMissedRuns SchRpcEnableTask""",
    "drsuapi": """DRSBind DRSUnbind DRSReplicaSync DRSGetNCChanges DRSUpdateRefs DRSReplicaAdd DRSReplicaDel
        DRSReplicaModify DRSVerifyNames DRSGetMemberships 12 DRSCrackNames DRSWriteSPN 16 DRSDomainControllerInfo
        DRSAddEntry""",
    "netlogon": """2 NetrLogonSamLogon 4 NetrServerReqChallenge NetrServerAuthenticate NetrServerPasswordSet
        15 NetrServerAuthenticate2 21 NetrLogonGetCapabilities 26 NetrServerAuthenticate3 29 NetrLogonGetDomainInfo
        NetrServerPasswordSet2 39 NetrLogonSamLogonEx DsrEnumerateDomainTrusts 45 NetrLogonSamLogonWithFlags""",
    "lsarpc": """LsarClose 6 LsarOpenPolicy LsarQueryInformationPolicy 14 LsarLookupNames LsarLookupSids
        43 LsarRetrievePrivateData LsarOpenPolicy2 57 LsarLookupSids2 68 LsarLookupNames3 76 LsarLookupSids3
        LsarLookupNames4""",
    "samr": """SamrConnect SamrCloseHandle 5 SamrLookupDomainInSamServer SamrEnumerateDomainsInSamServer SamrOpenDomain
        SamrQueryInformationDomain 11 SamrEnumerateGroupsInDomain SamrCreateUserInDomain SamrEnumerateUsersInDomain
        15 SamrEnumerateAliasesInDomain SamrGetAliasMembership SamrLookupNamesInDomain SamrLookupIdsInDomain
        SamrOpenGroup 22 SamrAddMemberToGroup 25 SamrGetMembersInGroup 27 SamrOpenAlias 31 SamrAddMemberToAlias
        33 SamrGetMembersInAlias SamrOpenUser SamrDeleteUser SamrQueryInformationUser SamrSetInformationUser
        39 SamrGetGroupsForUser SamrQueryDisplayInformation 50 SamrCreateUser2InDomain 57 SamrConnect2
        SamrSetInformationUser2 64 SamrConnect5""",
    "spoolss": """RpcEnumPrinters RpcOpenPrinter 65 RpcRemoteFindFirstPrinterChangeNotificationEx 69 RpcOpenPrinterEx
        89 RpcAddPrinterDriverEx""",
    "IRemoteWinspool": "39 RpcAsyncAddPrinterDriver",
    "srvsvc": "12 NetrSessionEnum 14 NetrShareAdd NetrShareEnum NetrShareGetInfo 21 NetrServerGetInfo 28 NetrRemoteTOD",
    "wkssvc": "NetrWkstaGetInfo NetrWkstaSetInfo NetrWkstaUserEnum",
    "winreg": """OpenClassesRoot OpenCurrentUser OpenLocalMachine OpenPerformanceData OpenUsers BaseRegCloseKey
        BaseRegCreateKey BaseRegDeleteKey BaseRegDeleteValue BaseRegEnumKey BaseRegEnumValue 15 BaseRegOpenKey
        BaseRegQueryInfoKey BaseRegQueryValue 20 BaseRegSaveKey BaseRegSetKeySecurity BaseRegSetValue
        26 BaseRegGetVersion""",
    "eventlog": "ElfrClearELFW",
    "efsrpc": "EfsRpcOpenFileRaw 4 EfsRpcEncryptFileSrv",
    "IObjectExporter": "ResolveOxid SimplePing ComplexPing ServerAlive ResolveOxid2 ServerAlive2",
    "IActivation": "RemoteActivation",
    "IRemoteSCMActivator": "3 RemoteGetClassObject RemoteCreateInstance",
    "IRemUnknown": "3 RemQueryInterface RemAddRef RemRelease",
    "IRemUnknown2": "3 RemQueryInterface RemAddRef RemRelease RemQueryInterface2",
    "IDispatch": "3 GetTypeInfoCount GetTypeInfo GetIDsOfNames Invoke",
    "IWbemLevel1Login": "3 EstablishPosition RequestChallenge WBEMLogin NTLMLogin",
    "IWbemLoginClientID": "3 SetClientInfo",
    "IWbemServices": """3 OpenNamespace CancelAsyncCall QueryObjectSink GetObject GetObjectAsync PutClass PutClassAsync
        DeleteClass DeleteClassAsync CreateClassEnum CreateClassEnumAsync PutInstance PutInstanceAsync DeleteInstance
        DeleteInstanceAsync CreateInstanceEnum CreateInstanceEnumAsync ExecQuery ExecQueryAsync ExecNotificationQuery
        ExecNotificationQueryAsync ExecMethod ExecMethodAsync""",
    "IEnumWbemClassObject": "3 Reset Next NextAsync Clone Skip",
}


def _numbered(calls: str) -> dict[int, str]:
    names, number = {}, 0
    for word in calls.split():
        if word.isdecimal():
            number = int(word)
        else:
            names[number], number = word, number + 1
    return names


_CALL_NAMES = {interface: _numbered(calls) for interface, calls in _CALLS.items()}


def interface_name(uuid: str) -> str:
    return _INTERFACES.get(uuid.lower(), uuid.lower())


def call_name(interface: str | None, number: int) -> str:
    return _CALL_NAMES.get(interface or "", {}).get(number) or str(number)
